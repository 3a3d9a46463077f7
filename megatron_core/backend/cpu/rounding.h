// The rounding of whole exact sums, for the operation of that name and for a GEMM that ends with it.
#pragma once

#include "megatron_core/backend/cpu/team.h"

namespace braid::cpu {

// Does `op` for a block of its result, whose sums are in `sums` in place of `op.sums`. It overwrites scratch
// memory 0.
void round_block(const Worker& worker, const kernel::RoundSums& op, Strided sums, Range rows, Range columns);

}  // namespace braid::cpu
