// A backend that has no memory and computes nothing. Running the real code on this backend shows how much
// memory and arithmetic that code would need.
#pragma once

#include <memory>

#include "megatron_core/backend/backend.h"

namespace braid {

using OperationWatcher = std::function<void(kernel::Operation)>;

// Every read gives zeros, and every operation goes to `watcher`. `traits` are those of the backend to plan
// for.
std::unique_ptr<Backend> make_dry_backend(OperationWatcher watcher, const BackendTraits& traits = {});

}  // namespace braid
