// Work that leaves a GPU's fast paths, and what a plan charges for it. The GPU is taken to be an H100 whose
// trials all pass. The prices are estimates, from the bytes that each path moves and NVIDIA's data sheet.
#pragma once

#include <string>

#include "megatron_core/backend/attention_load.h"
#include "training/config/trainer_config.h"

namespace braid::plan {

// Why such attention takes the blocked path; empty if it is fused.
std::string why_blocked(const AttentionLoad& load, bool is_exact);

// The time that an operation loses off the fast paths, as the FLOPs that a GPU's 16-bit products do
// meanwhile.
double detour_flops(kernel::Operation operation, const TrainerConfig& trainer);

}  // namespace braid::plan
