#include "megatron_core/backend/cuda/trial_memory.h"

#include <fmt/core.h>

#include <cmath>

namespace braid::cuda {

Tensor TrialMemory::empty(DType dtype, int64_t rows, int64_t columns) {
  return {pool_.allocate(rows * columns * size_of(dtype)), dtype, rows, columns};
}

Tensor TrialMemory::random(DType dtype, int64_t rows, int64_t columns) {
  std::vector<float> values(rows * columns);
  fill_normal(key_ = key_.derive(0), {}, 1, values);
  const Tensor wide = empty(DType::Float32, rows, columns);
  backend_.write(values.data(), wide);
  Tensor tensor = empty(dtype, rows, columns);
  backend_.run(kernel::Copy{.in = wide, .out = tensor});
  return tensor;
}

Tensor TrialMemory::upload(const std::vector<int32_t>& values, int64_t columns) {
  Tensor tensor = empty(DType::Int32, std::ssize(values) / columns, columns);
  backend_.write(values.data(), tensor);
  return tensor;
}

std::vector<float> TrialMemory::download(const Tensor& tensor) {
  const Tensor packed = empty(DType::Float32, tensor.rows(), tensor.columns());
  backend_.run(kernel::Copy{.in = tensor, .out = packed});
  std::vector<float> values(packed.size());
  backend_.read(packed, values.data());
  return values;
}

double TrialMemory::relative_error(const Tensor& expected, const Tensor& actual) {
  const std::vector<float> wanted = download(expected), got = download(actual);
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    error += std::pow(double{wanted[i]} - got[i], 2);
    size += std::pow(wanted[i], 2);
  }
  return std::sqrt(error / size);
}

std::string TrialMemory::difference(const char* name, const Tensor& own, const Tensor& fused,
                                    const char* library) {
  constexpr double kTolerance = 2e-2;  // cuDNN rounds its probabilities to 16 bits
  const double share = relative_error(own, fused);
  if (share <= kTolerance) return "";
  return fmt::format("in a trial, {}'s {} differs from braid's own by {:.3g} of its norm", library, name,
                     share);
}

}  // namespace braid::cuda
