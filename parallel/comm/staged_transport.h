// A transport for host memory, made to carry a GPU's tensors. It is slow, and lets ranks share one GPU.
#pragma once

#include "megatron_core/backend/backend.h"
#include "parallel/comm/communicator.h"

namespace braid {

std::unique_ptr<Transport> make_staged_transport(Transport& on_host, Backend& backend);

}  // namespace braid
