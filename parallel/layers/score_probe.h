// Finds the largest attention logit of a block, for a run that watches its layers. No attention kernel keeps
// its scores, so the probe computes them again, a band of queries at a time.
#pragma once

#include <cmath>

#include "megatron_core/autograd/ops.h"
#include "megatron_core/module/module.h"

namespace braid {

class ScoreProbe final : public Module {
 public:
  ScoreProbe(ops::HeadLayout heads, kernel::ScoreRules rules) : heads_(heads), rules_(rules) {}

  // Takes what ops::attention takes, and returns it. It does nothing between `finish` and `start`.
  Variable forward(Pass& pass, const Variable& packed) override;

  // All context ranks must start and finish together.
  void start() { largest_ = -INFINITY; }
  // The largest score that this rank's heads have given a key that its query sees, as the softmax takes it.
  // Minus infinity if there was none.
  float finish();

 private:
  ops::HeadLayout heads_;
  kernel::ScoreRules rules_;
  std::optional<float> largest_;  // of the products, before the scale and the cap
};

}  // namespace braid
