#include <unistd.h>

#include "megatron_core/support/error.h"
#include "tools/cli/command.h"
#include "training/evaluation/predictions.h"

namespace braid::cli {
namespace {

class Generate final : public Command {
 public:
  Generate() {
    name = "generate";
    example = "runs/run --prompt \"Once upon a time\" --top-p 0.9";
    summary = "Continue a prompt, answer it as a chat message, or answer a file of records";
    arguments = {
        {"MODEL", &options_.model, "A Hugging Face folder or hub name, or a run's or adapter's folder", true},
        {"--prompt", &options_.prompt,
         "The text to continue or answer. It goes into the template that the model was tuned with"},
        {"--raw", &options_.is_raw, "Send the prompt as it stands, without that template"},
        {"--input", &input_, "Records to answer, in place of --prompt: a file, folder or glob"},
        {"--output", &files_.output,
         "Where the records go, each with its prediction: .jsonl, .json, .csv or .tsv. Default: stdout"},
        {"--overwrite", &files_.overwrites,
         "Let --output replace a file that does not hold earlier predictions"},
        {"--batch-size", &files_.batch_size, "How many records of --input are answered at once", false, 1},
        {"--cpu", &files_.stays_on_cpu, "Answer the records on the CPU even if there is a GPU"},
        {"--keep-special-tokens", &options_.keeps_special_tokens,
         "Show special tokens, but for the one that stops"},
        {"--adapter", &options_.adapter, "An adapter or prompt to put on MODEL: a folder or hub name"},
        {"--task", &options_.task, "One of the tasks of a multi-task adapter"},
        {"--field", &fields_, "NAME=TEXT, for a field of the model's or the task's template"},
        {"--chat", &options_.chat, "Send the prompt as a user's message, through the model's chat template"},
        {"--system", &options_.system, "A system message, for a chat"},
        {"--max-new-tokens", &options_.max_new_tokens, "The most tokens to generate", false, 0},
        {"--temperature", &temperature_, "0 is greedy. Default: 0, or 1 with --top-k or --top-p", false, 0},
        {"--top-k", &options_.sampling.top_k, "Sample among this many likeliest tokens; 0 is all", false, 0},
        {"--top-p", &options_.sampling.top_p, "Sample among the likeliest tokens that reach this probability",
         false, 0},
        {"--seed", &options_.seed, "Decides what is sampled"}};
  }

  void run() override {
    Sampling& sampling = options_.sampling;
    if (input_ && (options_.prompt || !fields_.empty()))
      refuse("--input takes the place of --prompt and --field");
    if (files_.output && !input_) refuse("--output needs --input");
    if (files_.overwrites && !files_.output) refuse("--overwrite needs --output");
    if (options_.is_raw && !options_.prompt) refuse("--raw needs --prompt");
    if (sampling.top_p > 1) refuse("--top-p is {}, and must be at most 1", sampling.top_p);
    sampling.temperature = temperature_.value_or(sampling.top_k > 0 || sampling.top_p < 1 ? 1 : 0);
    for (const std::string& field : fields_) {
      const size_t equals = field.find('=');
      if (equals == std::string::npos) refuse("--field is '{}', and must be NAME=TEXT", field);
      if (!options_.fields.emplace(field.substr(0, equals), field.substr(equals + 1)).second)
        refuse("--field {} is given twice", field.substr(0, equals));
    }
    Console console(stderr);
    if (sampling.temperature == 0 && (sampling.top_k > 0 || sampling.top_p < 1))
      console.line("note: --top-k and --top-p have no effect: --temperature 0 takes the likeliest token");
    const auto print = [](std::string_view given) {
      const std::string text =
          isatty(STDOUT_FILENO) != 0 ? without_control_characters(given) : std::string(given);
      if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
        fail("cannot write the output");
    };
    options_.families = families;
    files_.input = input_.value_or("");
    if (input_) return predict(options_, files_, print, console);
    generate(options_, print, console);
    if (isatty(STDOUT_FILENO) != 0) print("\n");
  }

 private:
  GenerateOptions options_;
  PredictionOptions files_;
  std::optional<std::string> input_;
  std::vector<std::string> fields_;
  std::optional<double> temperature_;
};

}  // namespace

std::unique_ptr<Command> generate_command() { return std::make_unique<Generate>(); }

}  // namespace braid::cli
