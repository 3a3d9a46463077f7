// A backend that has no memory and computes nothing. Running the real code on this backend shows how much
// memory and arithmetic that code would need.
#pragma once

#include <memory>

#include "megatron_core/backend/backend.h"

namespace braid {

// Every read gives zeros. The multiplications and additions of GEMMs and attention are added to `flops`.
std::unique_ptr<Backend> make_dry_backend(double& flops);

}  // namespace braid
