// The check, before each checkpoint, that ranks which hold the same parameter hold the same bits.
#pragma once

#include "distopt/optimizer.h"

namespace braid::checkpoint {

// Compares hashes of the trainable weights over data ranks, tensor ranks and tied stages. Every rank must
// call this function. If two replicas differ, it fails with the parameter's name.
void require_equal_replicas(const std::vector<HeldWeight>& weights, const RankContext& context);

}  // namespace braid::checkpoint
