// The `braid` program: parses the command line, runs a command, and turns its outcome into an exit status.
#include <CLI/CLI.hpp>

#include <algorithm>
#include <array>

#include "megatron_core/support/error.h"
#include "megatron_core/support/text.h"
#include "tools/cli/command.h"
#include "training/key_reference.h"

namespace braid::cli {
namespace {

enum ExitStatus { kDone = 0, kFailed = 1, kBadInput = 2, kStoppedEarly = 143 };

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

int run(int argc, char** argv, Job& job) {
  const std::array commands{train_command(),      verify_command(),   plan_command(),
                            eval_command(),       generate_command(), export_command(),
                            preprocess_command(), doctor_command(),   keys_command()};
  CLI::App parser("braid trains language models with tensor, sequence, pipeline and data parallelism.",
                  "braid");
  parser.set_version_flag("--version", "braid " BRAID_VERSION);
  parser.require_subcommand(1);
  std::vector<std::string> names;
  for (const auto& command : commands) {
    CLI::App* subcommand = parser.add_subcommand(command->name, command->summary);
    for (const Argument& argument : command->arguments) add_argument(*subcommand, argument);
    if (command->takes_config) subcommand->footer(describe_keys_as_text);
    subcommand->callback([&command] { command->run(); });
    command->processes = &job;
    names.push_back(command->name);
  }
  if (argc < 2) refuse("name a command: {}. 'braid --help' describes them", join(names, ", "));
  if (argv[1][0] != '-' && std::ranges::count(names, argv[1]) == 0) {
    refuse("there is no command '{}'; the nearest is '{}', of {}", argv[1], nearest(argv[1], names),
           join(names, ", "));
  }
  try {
    parser.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return parser.exit(request);
  } catch (const CLI::ParseError& error) {
    job = Job::join_launched();  // so that one process says it
    refuse("{}; --help shows the usage", error.what());
  }
  job.finish();
  return std::ranges::any_of(commands, &Command::stopped_early) ? kStoppedEarly : kDone;
}

}  // namespace
}  // namespace braid::cli

int main(int argc, char** argv) {
  using namespace braid::cli;
  braid::Job job;
  const auto report = [&](const char* message, ExitStatus status) {
    job.fail(message, status);
    return status;
  };
  try {
    return run(argc, argv, job);
  } catch (const braid::InputError& error) {
    return report(error.what(), kBadInput);
  } catch (const std::bad_alloc&) {
    return report("out of memory", kFailed);
  } catch (const std::exception& error) {
    return report(error.what(), kFailed);
  }
}
