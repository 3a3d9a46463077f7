// Ranks that hold the same parameter must hold the same bits.
#pragma once

#include "parallel/rank_context.h"

namespace braid::checkpoint {

// Compares hashes of the trainable weights over data ranks, tensor ranks and tied stages. Every rank calls
// it. It fails with the parameter's name where two differ.
void require_equal_replicas(const Parameters& parameters, const RankContext& context);

}  // namespace braid::checkpoint
