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
  Axis tensor_axis = Axis::Tensor;  // the ranks that work on the same tokens with it
  Axes split_over;                  // each rank has a different part of the logical tensor
  Axes partial_over;                // each rank computes one term of the gradient, and the terms are summed
  // The ranks along these two take different tokens. The distributed optimizer shards over the first, and
  // each shard has a copy on every rank of the second.
  Axes sharded_over, copied_over;

  // The axes within a stage along which ranks have the same values, before any sharding.
  Axes replicated_over() const {
    return sharded_over.with(copied_over).with(tensor_axis).without(split_over);
  }
  bool operator==(const Placement&) const = default;
};

inline Placement placement_of(const ParameterSpec& spec) {
  const Axis tensor = spec.is_of_expert ? Axis::ExpertTensor : Axis::Tensor;
  const Axes over_tensor = spec.split != Split::None ? tensor : Axes();
  return {.tensor_axis = tensor,
          .split_over = spec.is_of_expert ? over_tensor.with(Axis::Expert) : over_tensor,
          .partial_over = spec.partial_gradient ? tensor : Axes(),
          .sharded_over = spec.is_of_expert ? Axis::ExpertShard : Axis::Shard,
          .copied_over = spec.is_of_expert ? Axis::ExpertReplica : Axis::Replica};
}

}  // namespace braid
