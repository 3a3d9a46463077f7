// The CPU's version of each backend operation but the GEMM, as loops over the vector kernels.
#pragma once

#include "megatron_core/backend/cpu/team.h"

namespace braid::cpu {

#define BRAID_DECLARE(Name) void run(Team& team, const kernel::Name& op);
BRAID_OPERATIONS(BRAID_DECLARE)
#undef BRAID_DECLARE

}  // namespace braid::cpu
