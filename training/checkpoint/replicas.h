// Ranks that hold the same parameter must hold the same bits.
#pragma once

#include "distopt/optimizer.h"

namespace braid::checkpoint {

// Compares hashes of the trainable weights over data ranks, tensor ranks and tied stages. Every rank calls
// it. It fails with the parameter's name where two differ.
void require_equal_replicas(const std::vector<HeldWeight>& weights, const RankContext& context);

}  // namespace braid::checkpoint
