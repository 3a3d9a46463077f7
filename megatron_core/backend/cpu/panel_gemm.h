// braid's own GEMM. It sums in fp32. It multiplies bf16 operands in pairs where the processor can, and
// otherwise widens 16-bit operands as it packs them.
#pragma once

#include "megatron_core/backend/cpu/team.h"

namespace braid::cpu {

inline constexpr int64_t kWidestPanel = 32;

// An element's bits do not depend on the number of threads. Unless `a` is transposed, they do not depend on m
// or n either, which exact mode relies on.
void run_panel_gemm(Team& team, const kernel::Gemm& op);
void run_panel_gemm(Team& team, const kernel::LeafGemm& op);

// Packs a block of a tensor, or the block's transpose, into panels. `spare` must have room for
// kWidestPanel rows of the block.
void pack_block(const Worker& worker, const Tensor& block, bool transposed, float* panels, int64_t panel_size,
                float* spare);

}  // namespace braid::cpu
