// A transport that takes every liberty that the Communicator interface allows, and shows what passes through
// it.
#pragma once

#include <functional>

#include "megatron_core/backend/device.h"
#include "parallel/comm/communicator.h"

namespace braid::test {

struct Message {
  std::string group;
  std::string operation;  // "all-reduce", "reduce-scatter", "all-gather", "send" or "receive"
  Tensor in;              // absent for a receive
};

// Sees each transfer as it starts, on the rank's thread.
using Observer = std::function<void(const Message&)>;

// Outputs hold NaN until `wait`, which throws if an input or an output was written meanwhile. A transfer that
// is never waited for fails the test. Tensors travel through the host, so this also serves the deferred
// backend.
std::unique_ptr<Transport> make_strict(Transport& inner, Device& device, Observer observer = {});

}  // namespace braid::test
