#include "distopt/update_rule.h"

namespace braid {

UpdateRule::UpdateRule(const OptimizerConfig& config, Device& device, int64_t elements)
    : config_(config), device_(device) {
  for (int i = 0; i < config.moments(); ++i)
    moments_.push_back(device.zeros(DType::Float32, elements, 1, Purpose::OptimizerState));
}

void UpdateRule::apply(const kernel::Update& update, int64_t step) const {
  if (config_.name.rule == OptimizerConfig::Rule::Sgd) {
    device_.run(kernel::Sgd{.update = update,
                            .velocity = moments_.empty() ? Tensor() : moments_[0],
                            .momentum = config_.momentum});
    return;
  }
  device_.run(kernel::AdamW{.update = update,
                            .first_moment = moments_[0],
                            .second_moment = moments_[1],
                            .beta1 = config_.betas[0],
                            .beta2 = config_.betas[1],
                            .epsilon = config_.epsilon,
                            .step = step});
}

}  // namespace braid
