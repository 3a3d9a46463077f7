// LoRA: each target's weight W acts as W + scale * B A, for thin matrices A and B.
#pragma once

#include "models/peft/method.h"

namespace braid::peft {

// One A, and a B for each of the projections of one layer that share it.
struct LoraTarget {
  Projections projections;
  int64_t rank = 0;
  double alpha = 0;

  LogicalTensor a() const;
  LogicalTensor b(const Projection& projection) const;
  static LogicalTensor magnitude(const Projection& projection);
};

struct LoraSpec {
  std::vector<LoraTarget> targets;
  float dropout = 0;
  bool rank_stabilized = false;
  bool decomposed = false;  // DoRA
  LowRankInit init;

  // alpha over this is the scale.
  double divisor(int64_t rank) const;
  float scale(const LoraTarget& target) const {
    return static_cast<float>(target.alpha / divisor(target.rank));
  }
};

}  // namespace braid::peft
