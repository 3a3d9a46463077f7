// Ranks with a GPU each, which talk through NCCL.
#pragma once

#include "megatron_core/backend/cuda/queue.h"
#include "parallel/gpu/gpu_module.h"

namespace braid::nccl {

// A transfer runs on a stream of its own, after the work that `computation` had when it started. `wait` makes
// later work wait for it, and not the host. So errors and deadlines surface when the host next reads.
std::unique_ptr<Transport> make_transport(cuda::Queue& computation, const GpuPeers& peers);

}  // namespace braid::nccl
