// AdamW and SGD on one flat run of masters, with the state that they keep for it.
#pragma once

#include "distopt/optimizer_config.h"
#include "megatron_core/backend/device.h"

namespace braid {

class UpdateRule {
 public:
  UpdateRule(const OptimizerConfig& config, Device& device, int64_t elements);

  // `step` counts updates from 1.
  void apply(const kernel::Update& update, int64_t step) const;
  // AdamW's two, or SGD's velocity, or none.
  const std::vector<Tensor>& moments() const { return moments_; }

 private:
  const OptimizerConfig& config_;
  Device& device_;
  std::vector<Tensor> moments_;
};

}  // namespace braid
