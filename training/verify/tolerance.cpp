#include "training/verify/tolerance.h"

#include <cmath>

namespace braid {

Tolerance Tolerance::of(DType dtype) {
  if (dtype == DType::Float32) return {.relative = 1e-4, .floor = 1e-7, .loss = 1e-5};
  return {.relative = 3e-2, .floor = 1e-4, .loss = 3e-3};
}

std::vector<TensorError> compare_tensors(const HostTensors& expected, const HostTensors& actual,
                                         Tolerance tolerance) {
  std::vector<TensorError> errors;
  double whole = 0;
  for (const LogicalTensor& tensor : expected.tensors()) {
    const std::span<const float> wanted = expected.values(tensor.name);
    const std::span<const float> found = actual.values(tensor.name);
    double error = 0;
    double wanted_squares = 0;
    double found_squares = 0;
    for (size_t i = 0; i < wanted.size(); ++i) {
      const double a = wanted[i];
      const double b = found[i];
      error += (a - b) * (a - b);
      wanted_squares += a * a;
      found_squares += b * b;
    }
    whole += wanted_squares;
    errors.push_back({tensor.name, std::sqrt(error), 0, std::sqrt(wanted_squares), std::sqrt(found_squares)});
  }
  for (TensorError& entry : errors)
    entry.allowed = tolerance.relative * entry.expected_norm + tolerance.floor * std::sqrt(whole);
  return errors;
}

}  // namespace braid
