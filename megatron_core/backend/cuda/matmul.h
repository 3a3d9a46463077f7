// Matrix products through cuBLASLt. Sums are fp32 throughout.
#pragma once

#include <optional>

#include "megatron_core/backend/cuda/cublas.h"

namespace braid::cuda {

class Matmul : Pinned {
 public:
  explicit Matmul(Queue& queue) : queue_(queue) {}

  // While the queue keeps rows apart, a product's algorithm does not depend on the number of its rows, so a
  // row's bits should not. See `find_variation_of_rows`.
  void run(const kernel::Gemm& op, const Batch& batch = {});
  void run(const kernel::LeafGemm& op);
  // The same as `run`, for a product without transposes whose `a` may end in any number of columns of zeros.
  // In exact mode, that number changes no bit.
  void run_with_zero_tail(const kernel::Gemm& op, const Batch& batch);

  // From now on, every product takes the path of a leaf, on which an element's bits should depend on neither
  // the product's shape nor its alignment. NVIDIA does not promise that: see `find_variation`.
  void make_invariant() { is_invariant_ = true; }
  bool is_invariant() const { return is_invariant_; }

 private:
  void run_whole(const kernel::Gemm& op, const Batch& batch);
  void run_invariant(const kernel::Gemm& op, const Batch& batch, kernel::Grid grid, int64_t depth_unit);
  void run_padded(const kernel::Gemm& op, const Batch& batch, kernel::Grid grid, int64_t depth_unit);

  Queue& queue_;
  Cublas fastest_{Cublas::Algorithms::Fastest};
  Cublas for_all_rows_{Cublas::Algorithms::OneForAllRows};
  std::optional<Cublas> pinned_;
  bool is_invariant_ = false;
};

// The dimensions of a product of [m, k] and [k, n].
enum class Dimension { M, N, K };

kernel::Gemm part_of(kernel::Gemm op, Dimension dimension, Range range);

}  // namespace braid::cuda
