// The sum that every transport forms, so that all of them give the same bits.
#pragma once

#include <span>

#include "megatron_core/support/range.h"
#include "megatron_core/tensor/dtype.h"

namespace braid {

// Adds runs of `count` values in fp32, in the order given, and rounds once. `out` may be one of them.
void sum_on_host(DType dtype, std::span<const std::byte* const> terms, int64_t count, std::byte* out);

}  // namespace braid
