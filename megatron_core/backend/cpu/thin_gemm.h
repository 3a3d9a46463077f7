// Products of a few rows with a transposed matrix, such as a weight while generating. Their time is that of
// reading the matrix, so it is read once, where it lies and in its own format, and never packed. The results
// have the bits of panel_gemm.h's.
#pragma once

#include "megatron_core/backend/cpu/packing.h"

namespace braid::cpu {

bool is_thin(const VectorKernels& kernels, const kernel::Gemm& op, std::span<const DepthBlock> blocks);
// `grid` and `rounding` are those of a kernel::LeafGemm, or absent.
void run_thin_gemm(Team& team, const kernel::Gemm& op, std::span<const DepthBlock> blocks, kernel::Grid grid,
                   const kernel::RoundSums* rounding);

}  // namespace braid::cpu
