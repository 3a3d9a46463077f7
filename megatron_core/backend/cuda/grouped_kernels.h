// braid's own kernels for grouped products. Each takes the `offsets` of any run of the groups.
#pragma once

#include "megatron_core/backend/cuda/grouped_library.h"
#include "megatron_core/backend/operations.h"

namespace braid::cuda {

// out = the matrices of `op`'s `b`, converted or expanded. The matrix of a group with no rows is left out.
void convert_stack(Queue& queue, const kernel::GroupedGemm& op, const Tensor& out);

// The product in one launch without tensor cores, but for its `rounding`. Its `b` has the type of `a`. Each
// sum runs in the order of its terms. `leaf_marks` is only for `leaf_ends`: int32 [k], 1 at each leaf's last
// term.
void multiply_groups(Queue& queue, const kernel::GroupedGemm& op, const Tensor& leaf_marks);

// Lists the product's problems in scratch memory. It must not both accumulate and have a bias.
GroupedProblems list_problems(Queue& queue, const kernel::GroupedGemm& op);

}  // namespace braid::cuda
