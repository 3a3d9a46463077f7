// Learning-rate schedules, with NeMo's arithmetic.
#pragma once

#include "megatron_core/config/schema.h"
#include "megatron_core/support/range.h"

namespace braid {

struct LearningRateConfig {
  enum class Shape { Constant, Cosine, Linear, WarmupStableDecay };
  enum class Decay { Linear, Cosine, Exponential, MinusRoot };

  std::optional<double> peak;  // a run sets it by its job, unless the config has
  Shape shape = Shape::Constant;
  int64_t warmup_steps = 0;
  double warmup_ratio = 0;
  int64_t constant_steps = 0;
  double minimum = 0;
  int64_t decay_steps = 0;
  Decay decay_style = Decay::Linear;

  void declare(const config::Section& optim);
  void check() const;

  int64_t warmup_length(int64_t total_steps) const;
  int64_t decay_length(int64_t total_steps) const {
    return total_steps - warmup_length(total_steps) - constant_steps;
  }
  // The learning rate of the next update, after `updates_done` updates.
  double at(int64_t updates_done, int64_t total_steps) const;
};

}  // namespace braid
