// Carries a GPU's tensors over a transport for host memory, by copying them through the host. Staging is
// slow, but lets ranks share one GPU.
#pragma once

#include "megatron_core/backend/backend.h"
#include "parallel/comm/communicator.h"

namespace braid {

std::unique_ptr<Transport> make_staged_transport(Transport& on_host, Backend& backend);

}  // namespace braid
