// The sum on the host that transports reduce with, so that every transport gives the same bits.
#pragma once

#include <span>

#include "megatron_core/support/range.h"
#include "megatron_core/tensor/dtype.h"

namespace braid {

// Adds `terms`, each an array of `count` values, in fp32 and in the order given, and rounds once. Exact
// sums are added in fp64. `out` may be one of the terms.
void sum_on_host(DType dtype, std::span<const std::byte* const> terms, int64_t count, std::byte* out);

}  // namespace braid
