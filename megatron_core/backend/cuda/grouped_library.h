// CUTLASS's grouped product. The sizes and addresses of its problems lie in the GPU's memory, so the host
// need not know them. cutlass/grouped_library.cu defines this, or else grouped_library_absent.cpp.
#pragma once

#include <string>

#include "megatron_core/backend/cuda/queue.h"

namespace braid::cuda {

// One array for each field, with an entry for each group. A problem is
// out = scale * a b + addend_factor * addend, on row-major matrices. One with m = 0 is left out.
struct GroupedProblems {
  struct Size {
    int32_t m, n, k;
  };
  enum Operand { kA, kB, kAddend, kResult, kOperands };
  static constexpr int64_t kUnit =
      8;  // elements: the rows of each matrix are multiples of it, and so aligned

  int64_t count = 0;
  Size* sizes = nullptr;
  std::byte** addresses = nullptr;  // [kOperands, count]
  int64_t* strides = nullptr;       // [kOperands, count]; an addend's may be 0
  // Of `a` and `b`, and 16 bits. The others are fp32 if `a` is transposed, and else have this type too.
  DType dtype = DType::BFloat16;
  bool transpose_a = false, transpose_b = false;  // never both
  float scale = 1, addend_factor = 0;
};

// Empty if this build has CUTLASS.
std::string why_no_grouped_library();
// Throws if the GPU cannot run the kernel.
void run_in_library(Queue& queue, const GroupedProblems& problems);

}  // namespace braid::cuda
