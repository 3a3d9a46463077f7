// Matrix products through cuBLASLt. Sums are fp32 throughout.
#pragma once

#include <optional>

#include "megatron_core/backend/cuda/cublas.h"

namespace braid::cuda {

class Matmul : Pinned {
 public:
  explicit Matmul(Queue& queue) : queue_(queue) {}

  void run(const kernel::Gemm& op, const Batch& batch = {});
  void run(const kernel::LeafGemm& op);
  // From now on, every product takes the path of a leaf, on which an element's bits should depend on neither
  // the product's shape nor its alignment. NVIDIA does not promise that: see `find_variation`.
  void make_invariant() { is_invariant_ = true; }

 private:
  void run_whole(const kernel::Gemm& op, const Batch& batch);
  void run_invariant(const kernel::Gemm& op, const Batch& batch, kernel::Grid grid);
  void run_padded(const kernel::Gemm& op, const Batch& batch, kernel::Grid grid);

  Queue& queue_;
  Cublas fastest_{Cublas::Algorithms::Fastest};
  std::optional<Cublas> pinned_;
  bool is_invariant_ = false;
};

// The dimensions of a product of [m, k] and [k, n].
enum class Dimension { M, N, K };

kernel::Gemm part_of(kernel::Gemm op, Dimension dimension, Range range);

}  // namespace braid::cuda
