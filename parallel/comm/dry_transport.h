// A transport for dry runs: one rank of a world that does not exist. Its transfers hold their tensors as real
// transfers do, and move nothing.
#pragma once

#include "parallel/comm/communicator.h"

namespace braid {

std::unique_ptr<Transport> make_dry_transport(int rank, int size);

}  // namespace braid
