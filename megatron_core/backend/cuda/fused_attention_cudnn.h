// Asking cuDNN for a plan without a GPU.
#pragma once

#include "megatron_core/backend/cuda/fused_attention.h"

namespace braid::cuda {

// Runs cuDNN's real checks, heuristics and compiler, for the GPU that `device_json` describes in cuDNN's own
// form. `sm_version` is 90 for compute capability 9.0.
FusedPlan plan_for_described_gpu(const std::variant<FusedShape, PagedShape>& shape,
                                 const std::string& device_json, int sm_version);

}  // namespace braid::cuda
