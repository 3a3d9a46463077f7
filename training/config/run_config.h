// All settings of a run, and reading them from a file and a command line.
#pragma once

#include "distopt/optimizer_config.h"
#include "megatron_core/data/finetuning/finetuning_data.h"
#include "megatron_core/data/pretraining/pretraining_data.h"
#include "megatron_core/text/tokenizer/tokenizer_config.h"
#include "models/gpt_config.h"
#include "models/own_model.h"
#include "models/peft/tuning_config.h"
#include "models/stage.h"
#include "parallel/gradient_plan.h"
#include "training/checkpoint/checkpoint_config.h"
#include "training/config/trainer_config.h"

namespace braid {

struct OwnModelFiles;

struct RunConfig {
  OutputConfig output;
  TrainerConfig trainer;
  CheckpointConfig checkpoints;
  StoppingConfig stopping;
  Layout layout;
  GradientPlanOptions gradients;
  std::optional<std::string> restore_from_path;
  GptConfig model;
  TokenizerConfig tokenizer;
  PretrainingDataConfig data;
  FinetuningDataConfig examples;
  OptimizerConfig optimizer;
  TuningConfig tuning;
  const OwnModel* own_model = nullptr;  // the program's, which takes its sizes from `model`; null for the GPT
  OwnOptions own_options;
  peft::MethodPointer method;  // what `tuning` comes to on the base model; null if every weight trains

  void declare(config::Schema& schema);
  // Derives what was left open, and throws config::Conflict for settings that do not go together.
  void resolve(int64_t tokenizer_size);
  void check_data() const;
  void check_room_for_prompt() const;

  int64_t longest_sequence() const;
  VirtualPrompts prompts() const { return method ? method->prompts() : VirtualPrompts(); }
  // A sparse sum needs the whole gradient, which FSDP does not keep.
  GradientPlanOptions plan_options() const {
    return {gradients.predivide_factor, gradients.divides_before_sum, gradients.sparse && !optimizer.fsdp};
  }
  MakeArchitecture architecture() const;
  // The layers of each of a stage's chunks.
  std::vector<Range> layers_of(int stage) const;
  // The model's, without a method's.
  std::vector<LogicalTensor> tensors() const { return logical_tensors(architecture(), model.layers); }
  std::vector<LogicalTensor> trainable_tensors() const;
  OwnModelFiles own_model_files() const;
};

// A config with the schema that is bound to it.
class Settings : Pinned {
 public:
  // All defaults.
  explicit Settings(const OwnModel* own_model = nullptr);
  // Without a path, only the overrides.
  Settings(const std::optional<std::string>& path, const std::vector<std::string>& overrides,
           const OwnModel* own_model = nullptr);

  // A line for each setting that was given and has no effect in this run.
  std::vector<std::string> notes() const;

  RunConfig config;
  config::Schema schema;

 private:
  std::vector<std::string> foreign_notes_;
};

}  // namespace braid
