// AdamW and SGD on one flat run of masters, with the state that they keep for it.
#pragma once

#include "distopt/optimizer_config.h"
#include "megatron_core/backend/device.h"

namespace braid {

class UpdateRule {
 public:
  UpdateRule(const OptimizerConfig& config, Device& device, int64_t elements);

  // `step` counts updates from 1.
  void apply(const op::Update& update, int64_t step) const;

 private:
  const OptimizerConfig& config_;
  Device& device_;
  Tensor first_moment_, second_moment_;  // SGD's velocity is a first moment
};

}  // namespace braid
