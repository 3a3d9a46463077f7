// LoRA: each target's weight W acts as W + scale * B A, for thin matrices A and B.
#pragma once

#include "models/peft/method.h"

namespace braid::peft {

// Projections of one layer that share a matrix A. Each projection has its own B.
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

  // The scale is alpha / divisor(rank).
  double divisor(int64_t rank) const;
  float scale(const LoraTarget& target) const {
    return static_cast<float>(target.alpha / divisor(target.rank));
  }
};

}  // namespace braid::peft
