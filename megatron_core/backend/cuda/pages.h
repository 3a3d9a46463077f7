// The kernels that write and read the pages of keys and values. Each is one launch.
#pragma once

#include "megatron_core/backend/cuda/fused_attention.h"

namespace braid::cuda {

// Stores the fresh keys and values in their pages.
void store_in_pages(Queue& queue, const kernel::PagedAttention& op);
// Stores them, and lays out in scratch memory what the library's call needs, but for its workspace. The rest
// of each sequence's last page becomes zeros, since the library multiplies it by 0, and it may hold NaN.
PagedCall store_for_library(Queue& queue, const kernel::PagedAttention& op, const PagedShape& shape);

inline constexpr int64_t kLargestPagedHead = 2048;
// Attends to pages that hold the fresh keys and values already, with heads of up to kLargestPagedHead
// features.
void attend_to_pages(Queue& queue, const kernel::PagedAttention& op);

// Returns one sequence's tokens in scratch memory, each as a row of its keys and then its values. The rows
// before `wanted` are zeros.
Tensor gather_pages(Queue& queue, const kernel::PagedAttention& op, int64_t sequence, Range wanted);

}  // namespace braid::cuda
