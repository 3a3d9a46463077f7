// The tensors of a trial, which come from a pool of their own and not from the rank's.
#pragma once

#include <string>

#include "megatron_core/backend/backend.h"

namespace braid::cuda {

// It must outlive its tensors.
class TrialMemory : Pinned {
 public:
  explicit TrialMemory(Backend& backend) : backend_(backend), pool_(backend) {}

  Tensor empty(DType dtype, int64_t rows, int64_t columns);
  // Normal values. Every trial draws the same, in the order of its calls.
  Tensor random(DType dtype, int64_t rows, int64_t columns);
  Tensor upload(const std::vector<int32_t>& values, int64_t columns = 1);
  std::vector<float> download(const Tensor& tensor);

  // The L2 norm of the difference, as a share of the norm of `expected`.
  double relative_error(const Tensor& expected, const Tensor& actual);
  // Says how far a library's result is from that of braid's own path, if that is more than rounding explains.
  std::string difference(const char* name, const Tensor& own, const Tensor& fused,
                         const char* library = "cuDNN");

 private:
  Backend& backend_;
  Pool pool_;
  RandomKey key_;
};

}  // namespace braid::cuda
