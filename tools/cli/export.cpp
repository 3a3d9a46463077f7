#include "training/export.h"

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
    summary = "Write a run's model, or any other, as a Hugging Face folder";
    arguments = {{"SOURCE", &source_, "A run folder, a model folder or a hub name", true},
                 {"--out", &folder_, "A new or empty folder", true},
                 {"--dtype", &type_, "fp32, bf16 or fp16. Default: as it is stored"},
                 {"--merge", &merge_, "Fold adapters into the base. This version has none"}};
  }

  void run() override {
    Console console(stdout);
    if (merge_) console.line("note: --merge has no effect: the source has no adapter");
    export_model(source_, folder_, type_ ? std::optional(parse_type(*type_)) : std::nullopt, console);
  }

 private:
  std::string source_, folder_;
  std::optional<std::string> type_;
  bool merge_ = false;
};

}  // namespace

std::unique_ptr<Command> export_command() { return std::make_unique<Export>(); }

}  // namespace braid::cli
