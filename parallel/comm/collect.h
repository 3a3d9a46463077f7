// Brings the pieces of logical tensors from all ranks to rank 0, which writes them.
#pragma once

#include "megatron_core/module/logical.h"
#include "parallel/rank_context.h"

namespace braid {

// A piece of a logical tensor, with its values as a contiguous view of a rank's memory.
struct HeldBlock {
  Piece piece;
  Tensor values;
};

// Every rank calls `collect`, and only rank 0's sink is written to. No rank holds more than a few pieces on
// the host at a time, and no rank returns before the sink has every piece.
void collect(const std::vector<HeldBlock>& own, TensorSink& sink, const RankContext& context);

}  // namespace braid
