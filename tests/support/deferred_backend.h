// A backend that behaves as a GPU does, so that code above it cannot come to rely on the CPU.
#pragma once

#include <functional>
#include <memory>

#include "megatron_core/backend/backend.h"

namespace braid::test {

// Work waits in a queue until the host reads a value, and the host crashes if it touches a tensor's memory.
// `watch` sees each GEMM as it is submitted.
std::unique_ptr<Backend> make_deferred(std::unique_ptr<Backend> host_backend,
                                       const std::function<void(const kernel::Gemm&)>& watch = {});

}  // namespace braid::test
