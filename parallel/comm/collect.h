// Bringing the blocks of logical tensors from all ranks to one that writes them.
#pragma once

#include "megatron_core/module/logical.h"
#include "parallel/rank_context.h"

namespace braid {

// A block of a logical tensor, as a contiguous view of a rank's memory.
struct HeldBlock {
  Piece piece;
  Tensor values;
};

// Every rank calls this, and only rank 0's sink is written to. No rank holds more than a few blocks on the
// host at a time, and none returns before the sink has all.
void collect(const std::vector<HeldBlock>& own, TensorSink& sink, const RankContext& context);

}  // namespace braid
