// The transport whose ranks are the processes of an MPI job.
#pragma once

#include "parallel/comm/communicator.h"
#include "parallel/comm/mpi/link.h"

namespace braid::mpi {

// Collectives are built from messages, because MPI's own collectives neither sum 16-bit values in fp32 nor
// keep to one order. The results match the thread transport's bit for bit. Tensors must be in host memory,
// and complete when a transfer starts. Groups take their tags from `first_tag` up.
std::unique_ptr<Transport> make_transport(Link& link, int first_tag);

}  // namespace braid::mpi
