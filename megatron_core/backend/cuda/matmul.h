// Matrix products through cuBLASLt. Sums are fp32 throughout, and fp32 operands are not rounded to TF32.
#pragma once

#include <memory>

#include "megatron_core/backend/cuda/queue.h"
#include "megatron_core/backend/operations.h"

namespace braid::cuda {

// The same product on `count` sets of operands. `a`, `b` and `out` are the elements from one set to the next.
struct Batch {
  int64_t count = 1;
  int64_t a = 0, b = 0, out = 0;
};

class Matmul : Pinned {
 public:
  explicit Matmul(Queue& queue);
  ~Matmul();

  void run(const kernel::Gemm& op, const Batch& batch = {});

 private:
  class Library;

  void run_whole(const kernel::Gemm& op, const Batch& batch);

  Queue& queue_;
  std::unique_ptr<Library> library_;
};

}  // namespace braid::cuda
