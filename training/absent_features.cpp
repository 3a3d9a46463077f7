#include "training/absent_features.h"

#include <array>

#include "megatron_core/support/text.h"

namespace braid {
namespace {

struct Absent {
  const char* path;
  const char* feature;
  const char* off;  // the value that turns it off; null if the key can be ignored whatever its value
  const char* advice;
};

constexpr auto kAbsent = std::to_array<Absent>({
    {"model.peft.lora_tuning.weight_tying", "adapters that layers share", "false", "remove the key"},
    {"model.peft.adapter_tuning.weight_tying", "adapters that layers share", "false", "remove the key"},
    {"model.peft.lora_tuning.position_embedding_strategy", "adapters that layers share", nullptr, nullptr},
    {"model.peft.adapter_tuning.position_embedding_strategy", "adapters that layers share", nullptr, nullptr},
    {"model.peft.adapter_tuning.type", "other bottleneck adapters", "parallel_adapter",
     "parallel_adapter computes what linear_adapter does"},
    {"model.peft.adapter_tuning.norm_type", "other norms in adapters", "mixedfusedlayernorm",
     "mixedfusedlayernorm is LayerNorm"},
    {"exp_manager.checkpoint_callback_params.save_last", "runs that do not keep their latest checkpoint",
     "true", "remove the key"},
    {"exp_manager.checkpoint_callback_params.filename", "other names for checkpoints", nullptr, nullptr},
    {"exp_manager.checkpoint_callback_params.model_parallel_size", "checkpoints tied to a layout", nullptr,
     nullptr},
    {"exp_manager.checkpoint_callback_params.always_save_nemo", ".nemo archives", nullptr, nullptr},
    {"exp_manager.checkpoint_callback_params.save_nemo_on_train_end", ".nemo archives", nullptr, nullptr},
    {"model.validation_metric", "other metrics", "accuracy", "accuracy counts exact matches"},
});

}  // namespace

void AbsentFeatures::declare(const config::Section& root) {
  for (const Absent& key : kAbsent) {
    const std::string effect =
        key.off == nullptr ? "It has no effect" : fmt::format("Only {} is accepted", key.off);
    root.key(key.path, values_[key.path], fmt::format("{}: this version lacks {}.", effect, key.feature));
  }
}

void AbsentFeatures::check() const {
  for (const Absent& key : kAbsent) {
    const std::optional<std::string>& value = values_.at(key.path);
    if (!value || key.off == nullptr || lowercase(*value) == key.off) continue;
    config::conflict({key.path}, "this version of braid lacks {}; {}", key.feature, key.advice);
  }
}

std::vector<std::string> AbsentFeatures::ignored() const {
  std::vector<std::string> notes;
  for (const Absent& key : kAbsent) {
    if (key.off != nullptr || !values_.at(key.path)) continue;
    notes.push_back(fmt::format("{} has no effect: this version lacks {}", key.path, key.feature));
  }
  return notes;
}

}  // namespace braid
