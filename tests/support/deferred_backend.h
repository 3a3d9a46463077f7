// A backend that behaves as a GPU does, so that code above it cannot come to rely on the CPU.
#pragma once

#include <memory>

#include "megatron_core/backend/backend.h"

namespace braid::test {

// Work waits in a queue until the host reads a value, and the host crashes if it touches a tensor's memory.
std::unique_ptr<Backend> make_deferred(std::unique_ptr<Backend> host_backend);

}  // namespace braid::test
