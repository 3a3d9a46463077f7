#include "distopt/update_rule.h"

namespace braid {

UpdateRule::UpdateRule(const OptimizerConfig& config, Device& device, int64_t elements)
    : config_(config), device_(device) {
  const bool is_adam = config.name.rule == OptimizerConfig::Rule::AdamW;
  if (is_adam || config.momentum > 0) first_moment_ = device.zeros(DType::Float32, elements);
  if (is_adam) second_moment_ = device.zeros(DType::Float32, elements);
}

void UpdateRule::apply(const op::Update& update, int64_t step) const {
  if (config_.name.rule == OptimizerConfig::Rule::Sgd) {
    device_.run(op::Sgd{.update = update, .velocity = first_moment_, .momentum = config_.momentum});
    return;
  }
  device_.run(op::AdamW{.update = update,
                        .first_moment = first_moment_,
                        .second_moment = second_moment_,
                        .beta1 = config_.betas[0],
                        .beta2 = config_.betas[1],
                        .epsilon = config_.epsilon,
                        .step = step});
}

}  // namespace braid
