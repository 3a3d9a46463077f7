// Grouped products: through CUTLASS where it takes them and has passed a trial, and else on braid's own
// kernel. The host never learns the groups' sizes.
#pragma once

#include <map>

#include "megatron_core/backend/backend.h"
#include "megatron_core/backend/cuda/grouped_kernels.h"
#include "megatron_core/backend/cuda/matmul.h"

namespace braid::cuda {

class GroupedMatmul : Pinned {
 public:
  // Matrices that are not stored in the product's type are converted into this much scratch memory at a time.
  static constexpr int64_t kConvertedBytes = int64_t{1} << 30;

  GroupedMatmul(Backend& backend, Queue& queue, const Matmul& matmul,
                int64_t converted_bytes = kConvertedBytes)
      : backend_(backend), queue_(queue), matmul_(matmul), converted_bytes_(converted_bytes) {}

  void run(const kernel::GroupedGemm& op);
  // Runs the trial now, in place of at the first product. Returns words that complete "the products are ...".
  std::string prepare(DType dtype);

 private:
  void run_converted(const kernel::GroupedGemm& op);
  void multiply(const kernel::GroupedGemm& op);
  std::string why_not_library(DType dtype);

  Backend& backend_;
  Queue& queue_;
  const Matmul& matmul_;
  int64_t converted_bytes_;
  std::map<DType, std::string> trials_;  // what each found wrong
};

// Runs each form of product through CUTLASS and on braid's own kernel, and a row alone and among others.
// Returns what it found wrong, or nothing.
std::string try_grouped_library(Backend& backend, Queue& queue, DType dtype);

}  // namespace braid::cuda
