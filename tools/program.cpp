// Parses the command line, runs a command, and turns its outcome into an exit status.
#include "tools/program.h"

#include <CLI/CLI.hpp>

#include <algorithm>

#include "megatron_core/io/console.h"
#include "megatron_core/support/error.h"
#include "megatron_core/support/text.h"
#include "megatron_core/text/jinja/scope.h"
#include "models/families/own.h"
#include "tools/cli/command.h"
#include "training/config/key_reference.h"

namespace braid::cli {
namespace {

enum ExitStatus { kDone = 0, kFailed = 1, kBadInput = 2, kStoppedEarly = 143 };

bool is_list(const Argument& argument) {
  return std::holds_alternative<std::vector<std::string>*>(argument.target);
}

// A command that ends with a list of words, such as key=value, leaves each option a single value.
void add_repeated_option(CLI::App& parser, const Argument& argument) {
  auto* values = std::get<std::vector<std::string>*>(argument.target);
  const auto append = [values](const std::string& value) { values->push_back(value); };
  parser.add_option_function<std::string>(argument.name, append, argument.help)->trigger_on_parse();
}

void add_argument(CLI::App& parser, const Argument& argument) {
  const auto add = [&]<class T>(T* target) {
    if constexpr (std::is_same_v<T, bool>) {
      return parser.add_flag(argument.name, *target, argument.help);
    } else if constexpr (requires { target->has_value(); }) {  // CLI11 would take empty text for no value
      using Given = typename T::value_type;
      return parser.add_option_function<Given>(
          argument.name, [target](const Given& value) { *target = value; }, argument.help);
    } else {
      CLI::Option* option = parser.add_option(argument.name, *target, argument.help);
      return std::is_arithmetic_v<T> ? option->capture_default_str() : option;
    }
  };
  CLI::Option* option = std::visit(add, argument.target)->required(argument.required);
  if (!argument.least) return;
  option->check([least = *argument.least](const std::string& text) {
    return parse_number(text) >= least ? "" : fmt::format("'{}' must be a number, at least {}", text, least);
  });
}

Commands all_commands() {
  Commands commands;
  for (const auto make :
       {train_command, verify_command, plan_command, inspect_command, eval_command, generate_command,
        serve_command, export_command, preprocess_command, doctor_command, keys_command}) {
    commands.push_back(make());
  }
  return commands;
}

void add_command(CLI::App& parser, Command& command) {
  CLI::App* subcommand = parser.add_subcommand(command.name, command.summary);
  const auto is_option = [](const Argument& argument) { return argument.name.starts_with('-'); };
  const bool ends_with_list = std::ranges::any_of(
      command.arguments, [&](const Argument& argument) { return is_list(argument) && !is_option(argument); });
  for (const Argument& argument : command.arguments) {
    const bool is_repeated = ends_with_list && is_list(argument) && is_option(argument);
    (is_repeated ? add_repeated_option : add_argument)(*subcommand, argument);
  }
  subcommand->footer([&command, program = parser.get_name()] {
    std::string keys =
        command.takes_config ? fmt::format("'{} keys' lists the config's keys.\n\n", program) : "";
    if (command.name == "train") keys = describe_keys_as_text(command.families) + "\n";
    return fmt::format("{}Example:\n  {} {} {}", keys, program, command.name, command.example);
  });
  subcommand->callback([&command] {
    command.run();
    if (command.prints_its_result && (std::fflush(stdout) != 0 || std::ferror(stdout) != 0))
      fail("standard output could not be written, so the result is incomplete");
  });
}

int run(int argc, char** argv, const OwnModel* own_model, Job& job) {
  const Commands commands = all_commands();
  const auto own_family = own_model != nullptr ? families::own(*own_model) : nullptr;
  const Families known = own_family ? Families{own_family.get()} : built_in_families();
  if (argc > 2 && std::string_view(argv[1]) == "--complete") {
    for (const std::string& word : complete(commands, {argv + 2, argv + argc}, known))
      std::puts(word.c_str());
    return kDone;
  }
  const std::string program = own_model != nullptr ? own_model->name : "braid";
  CLI::App parser(
      program +
          " trains language models with tensor, sequence, context, expert, pipeline and data parallelism.",
      program);
  parser.set_version_flag("--version", "braid " BRAID_VERSION);
  parser.require_subcommand(1);
  std::vector<std::string> names;
  for (const auto& command : commands) {
    command->processes = &job;
    command->families = known;
    add_command(parser, *command);
    names.push_back(command->name);
  }
  // The footer is set after the commands are added, because they would inherit it.
  parser.footer(
      fmt::format("Example:\n  {0} train {1}\n\n'{0} COMMAND --help' has a command's options and an example.",
                  program, commands.front()->example));
  if (argc < 2) refuse("name a command: {}. '{} --help' describes them", join(names, ", "), program);
  if (std::string_view(argv[1]) == "help")
    refuse("write '{} {}--help'", program, argc > 2 ? argv[2] + std::string(" ") : "");
  if (argv[1][0] != '-' && std::ranges::count(names, argv[1]) == 0) {
    refuse("there is no command '{}'; the nearest is '{}', of {}", argv[1], nearest(argv[1], names),
           join(names, ", "));
  }
  try {
    parser.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return parser.exit(request);
  } catch (const CLI::ParseError& error) {
    job = Job::join_launched();  // so that only one process reports the error
    const std::vector<std::string> options = complete(commands, {argv[1], "--"}, known);
    for (const std::string& word : parser.remaining(true)) {
      if (word.starts_with("--"))
        refuse("there is no option {}; the nearest is {}", word, nearest(word, options));
    }
    refuse("{}; --help shows the usage", error.what());
  }
  job.finish();
  return std::ranges::any_of(commands, &Command::stopped_early) ? kStoppedEarly : kDone;
}

}  // namespace
}  // namespace braid::cli

int braid::run_program(int argc, char** argv, const OwnModel* own_model) {
  using namespace cli;
  Job job;
  const auto report = [&](const char* message, ExitStatus status) {
    job.fail(without_control_characters(message), status);
    return status;
  };
  try {
    return run(argc, argv, own_model, job);
  } catch (const InputError& error) {
    return report(error.what(), kBadInput);
  } catch (const jinja::Runaway& error) {
    return report(error.what(), kBadInput);
  } catch (const std::bad_alloc&) {
    return report("out of memory", kFailed);
  } catch (const std::exception& error) {
    return report(error.what(), kFailed);
  }
}
