// One matrix product as one call of cuBLASLt, with a plan kept for each shape.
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

// The alignment in bytes that every matrix of a batch has, capped at 256, which satisfies any algorithm.
uint32_t alignment_of(const Tensor& tensor, int64_t batch_stride = 0);

class Cublas : Pinned {
 public:
  // `Fastest` asks cuBLASLt for an algorithm for each shape. `OneForAllShapes` keeps one for each combination
  // of types and transposes, which never splits a sum. It takes only operands that are aligned to 16 bytes.
  // `OneForAllRows` keeps one for each shape of `b`, which splits no sum either. It takes no batch, and no
  // transposed `a`. `OneForAllBatches` keeps one for each shape, whatever the size of the batch, and splits
  // no sum. Its operands are contiguous, and aligned to 16 bytes.
  enum class Algorithms { Fastest, OneForAllShapes, OneForAllRows, OneForAllBatches };

  explicit Cublas(Algorithms algorithms);
  ~Cublas();

  // Returns false if cuBLASLt has no algorithm for the product.
  bool run(Queue& queue, const kernel::Gemm& op, const Batch& batch);

 private:
  class Plans;

  std::unique_ptr<Plans> plans_;
};

}  // namespace braid::cuda
