// The kernels that only exact mode needs.
#pragma once

#include "megatron_core/backend/cuda/cublas.h"

namespace braid::cuda {

// Copy and Add, where an operand is fp64.
void copy_sums(Queue& queue, const kernel::Copy& op);
void add_sums(Queue& queue, const kernel::Add& op);

// Matrices of one shape: the first, and the elements from each to the next.
struct Matrices {
  Tensor first;
  int64_t count = 1;
  int64_t step = 0;
};

// Copies matrices into `padded`, one below another, and fills the rest of it with zeros.
void pad(Queue& queue, const Matrices& matrices, const Tensor& padded);
// Finishes `op`, whose scaled products are in the fp32 matrices of `padded`: adds the bias, and stores or
// adds to `out`.
void finish_products(Queue& queue, const kernel::Gemm& op, const Batch& batch, const Tensor& padded);
// The same where the `count` products are leaves of one sum, which `out` holds.
void add_leaves(Queue& queue, const kernel::Gemm& op, int64_t count, const Tensor& padded, kernel::Grid grid);
// Runs a product in which each step of k is a leaf. cuBLASLt would take two launches for each.
void multiply_single_leaves(Queue& queue, const kernel::Gemm& op, kernel::Grid grid);

}  // namespace braid::cuda
