#include <cmath>

#include "megatron_core/io/json.h"
#include "tools/cli/command.h"
#include "training/evaluate.h"

namespace braid::cli {
namespace {

class Eval final : public ConfigCommand {
 public:
  Eval() {
    name = "eval";
    example = "run.yaml trainer.limit_val_batches=10";
    summary = "Report the loss on the validation data, of the run's final model, newest checkpoint or base";
  }

  void run() override {
    const auto settings = read_settings();
    if (FinetuningDataConfig& examples = settings->config.examples; !examples.validation.file_names.empty()) {
      examples.training.file_names.clear();
      examples.weights.clear();
    }
    Console console(output());
    const Evaluation result = evaluate_saved_model(prepare_run(*settings, console, *processes), console);
    Json report{{"val_loss", result.loss},
                {"perplexity", std::exp(result.loss)},
                {"samples", result.samples},
                {"scored_tokens", result.scored_tokens}};
    if (const auto& pairs = result.pairs) {
      report.erase("perplexity");
      report.update({{"val_reward_margin", pairs->mean(pairs->margin)},
                     {"val_reward_accuracy", pairs->mean(pairs->right)}});
    }
    if (const auto& matches = result.matches) {
      report["questions"] = matches->overall.asked;
      report["exact_string_match"] = matches->overall.share();
      for (const auto& [task, accuracy] : matches->by_task)
        report["exact_string_match_by_task"][task] = accuracy.share();
    }
    console.line(report.dump());
  }
};

}  // namespace

std::unique_ptr<Command> eval_command() { return std::make_unique<Eval>(); }

}  // namespace braid::cli
