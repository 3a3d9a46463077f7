// What each axis means for the samples and for a parameter. Batches, the gradient plan, the optimizer and
// checkpoints ask here, and do not name the data axis themselves.
#pragma once

#include "megatron_core/module/parameter.h"
#include "parallel/rank_grid.h"

namespace braid {

// The axes along which ranks take different samples.
inline constexpr Axes kSampleAxes = Axis::Data;
// The axes along which ranks take different tokens. Every gradient is a mean over this many ranks. For an
// expert, the all-to-all has brought some of their terms together already.
inline constexpr Axes kTokenAxes = Axes(Axis::Context).with(Axis::Data);

struct Placement {
  Axes split_over;    // each rank has a different part of the logical tensor
  Axes partial_over;  // each rank computes one term of the gradient, and the terms are summed
  Axes averaged_over;
  Axes sharded_over;  // by the distributed optimizer

  // The axes within a stage along which ranks have the same values, before any sharding.
  Axes replicated_over() const { return averaged_over.with(Axis::Tensor).without(split_over); }
  bool operator==(const Placement&) const = default;
};

inline Placement placement_of(const ParameterSpec& spec) {
  const Axes over_tensor = spec.split != Split::None ? Axis::Tensor : Axes();
  const Axes replicas = spec.is_of_expert ? Axis::ExpertData : kTokenAxes;
  return {.split_over = spec.is_of_expert ? over_tensor.with(Axis::Expert) : over_tensor,
          .partial_over = spec.partial_gradient ? Axis::Tensor : Axes(),
          .averaged_over = replicas,
          .sharded_over = replicas};
}

}  // namespace braid
