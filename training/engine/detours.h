// Work that leaves a GPU's fast paths, and what a plan charges for it. The GPU is taken to be an H100 whose
// trials all pass. The prices are estimates, from the bytes that each path moves and NVIDIA's data sheet.
#pragma once

#include <string>

#include "megatron_core/backend/attention_load.h"
#include "training/config/trainer_config.h"

namespace braid::plan {

// Why such attention takes the blocked path; empty if it is fused.
std::string why_blocked(const AttentionLoad& load, bool is_exact);
// Why a grouped product between these widths takes braid's own kernel; empty if CUTLASS takes it.
std::string why_no_tensor_cores(DType dtype, int64_t inputs, int64_t outputs, bool is_exact);
// Why a delta net takes the plain kernel; empty if it runs as batched products.
std::string why_not_batched(int64_t key_size, bool is_exact);

// The time that an operation loses off the fast paths, as the FLOPs that a GPU's 16-bit products do
// meanwhile.
double detour_flops(kernel::Operation operation, const TrainerConfig& trainer);

}  // namespace braid::plan
