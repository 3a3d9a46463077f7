// braid's own GEMM. It multiplies fp32 values, pairs of bf16 values or pairs of 16-bit integers, and sums in
// fp32.
#pragma once

#include "megatron_core/backend/cpu/kept_panels.h"

namespace braid::cpu {

// An element's bits depend on neither m, n nor the number of threads, which exact mode relies on.
void run_panel_gemm(Team& team, KeptPanels& kept, const kernel::Gemm& op);
void run_panel_gemm(Team& team, KeptPanels& kept, const kernel::LeafGemm& op);

}  // namespace braid::cpu
