// The transport for ranks that have a GPU each, and talk through NCCL.
#pragma once

#include "megatron_core/backend/cuda/queue.h"
#include "parallel/gpu/gpu_module.h"

namespace braid::nccl {

// A transfer runs on a stream of its own, after the work that `computation` had when the transfer started.
// `wait` makes later GPU work wait for the transfer, and does not block the host. So errors and deadlines
// surface when the host next reads from the GPU.
std::unique_ptr<Transport> make_transport(cuda::Queue& computation, const GpuPeers& peers);

}  // namespace braid::nccl
