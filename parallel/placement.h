// What each axis means for the samples and for a parameter. Batches, the gradient plan, the optimizer and
// checkpoints ask here, and do not name the data axis themselves.
#pragma once

#include "megatron_core/module/parameter.h"
#include "parallel/rank_grid.h"

namespace braid {

// "Data parallel" means three things, which are kept apart although all three are the same axis.
inline constexpr Axes kSampleAxes = Axis::Data;     // the axes along which ranks take different samples
inline constexpr Axes kAveragingAxes = Axis::Data;  // the axes over which gradients are averaged
inline constexpr Axes kShardingAxes = Axis::Data;   // the axes that shard the distributed optimizer's state

struct Placement {
  Axes split_over;    // each rank has a different part of the logical tensor
  Axes partial_over;  // each rank computes one term of the gradient, and the terms are summed
  Axes averaged_over;
  Axes sharded_over;

  // The axes within a stage along which ranks have the same values, before any sharding.
  Axes replicated_over() const { return Axes::all().without(Axis::Pipeline).without(split_over); }
  bool operator==(const Placement&) const = default;
};

inline Placement placement_of(const ParameterSpec& spec) {
  return {.split_over = spec.split != Split::None ? Axis::Tensor : Axes(),
          .partial_over = spec.partial_gradient ? Axis::Tensor : Axes(),
          .averaged_over = kAveragingAxes,
          .sharded_over = kShardingAxes};
}

}  // namespace braid
