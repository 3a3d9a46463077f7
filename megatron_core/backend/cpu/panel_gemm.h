// braid's own GEMM. It multiplies in fp32, and widens 16-bit operands as it packs them.
#pragma once

#include "megatron_core/backend/cpu/team.h"

namespace braid::cpu {

inline constexpr int64_t kWidestPanel = 32;

void run_panel_gemm(Team& team, const kernel::Gemm& op);

// Packs a block of a tensor, or the block's transpose, into panels. `spare` must have room for
// kWidestPanel rows of the block.
void pack_block(const Worker& worker, const Tensor& block, bool transposed, float* panels, int64_t panel_size,
                float* spare);

}  // namespace braid::cpu
