#include "parallel/layers/norm.h"

namespace braid {

Norm::Norm(const NormShape& shape, const RankGroups& groups)
    : weights_{.kind = shape.kind, .epsilon = shape.epsilon, .gain_offset = shape.zero_centered ? 1.F : 0} {
  const auto add_vector = [&](const char* suffix, float initial) {
    // A rank that sees only some heads, or only some rows, computes only a term of the gradient.
    return &add_parameter({.segments = {{shape.name + suffix, shape.width}},
                           .is_vector = true,
                           .partial_gradient = shape.per_head || groups.sequence_parallel(),
                           .decayed = false,
                           .initializer = {.mean = initial}},
                          groups.tensor_share());
  };
  weights_.weight = add_vector(".weight", 1 - weights_.gain_offset);
  if (shape.bias) weights_.bias = add_vector(".bias", 0);
}

}  // namespace braid
