// Dynamic loss scaling, which keeps fp16 gradients between underflow and overflow. The rule is NeMo's.
#pragma once

#include "megatron_core/config/schema.h"
#include "megatron_core/support/range.h"

namespace braid {

struct LossScaleConfig {
  double initial = 65536;
  int64_t growth_interval = 1000;
  int64_t hysteresis = 2;

  void declare(const config::Section& model);
};

struct LossScale {
  double initial = 1;
  double scale = initial;
  int64_t clean_steps = 0;  // since the last overflow or growth
  int64_t overflows = 0;    // since the last growth

  // Adjusts the scale after a step. Returns false if an overflow calls for a lower scale, and the scale is
  // already at its minimum.
  bool record(bool overflowed, const LossScaleConfig& config);
};

}  // namespace braid
