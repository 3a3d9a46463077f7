#include "training/saving/export.h"

#include "megatron_core/support/error.h"
#include "megatron_core/support/text.h"
#include "tools/cli/command.h"

namespace braid::cli {
namespace {

StoredType parse_type(const std::string& text) {
  const std::string name = lowercase(text);
  if (name == "fp32" || name == "float32" || name == "32") return StoredType::Float32;
  if (name == "bf16" || name == "bfloat16") return StoredType::BFloat16;
  if (name == "fp16" || name == "float16" || name == "16") return StoredType::Float16;
  refuse("--dtype is '{}', and must be fp32, bf16 or fp16", text);
}

class Export final : public Command {
 public:
  Export() {
    name = "export";
    example = "runs/run --dtype bf16 --out model";
    summary = "Write a run's result, or any other model or adapter, as a Hugging Face folder";
    arguments = {
        {"SOURCE", &options_.sources,
         "A run folder, a checkpoint, a model's or adapter's folder, or a hub name", true},
        {"--out", &options_.folder, "A new or empty folder", true},
        {"--adapter", &options_.adapter, "An adapter to export, with SOURCE as its base"},
        {"--dtype", &type_, "fp32, bf16 or fp16. Default: as it is stored, and fp32 after a merge or a mean"},
        {"--shard-gb", &options_.shard_gigabytes, "The most gigabytes in a file of weights. Default: 5"},
        {"--context", &options_.context,
         "Keys that change the model's RoPE or window, as '{rotary_base: 50000}'"},
        {"--average", &options_.average, "Write the mean of several SOURCEs"},
        {"--merge", &options_.merge, "Fold the adapter into its base, and write the whole model"}};
  }

  void run() override {
    Console console(stdout);
    if (type_) options_.type = parse_type(*type_);
    options_.families = families;
    export_model(options_, console);
  }

 private:
  ExportOptions options_;
  std::optional<std::string> type_;
};

}  // namespace

std::unique_ptr<Command> export_command() { return std::make_unique<Export>(); }

}  // namespace braid::cli
