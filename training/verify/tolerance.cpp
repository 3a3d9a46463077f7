#include "training/verify/tolerance.h"

#include <algorithm>
#include <cmath>

namespace braid {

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
    errors.push_back({tensor.name, std::sqrt(error), 0, std::sqrt(wanted_squares), std::sqrt(found_squares),
                      std::ranges::equal(std::as_bytes(wanted), std::as_bytes(found))});
  }
  for (TensorError& entry : errors)
    entry.allowed = tolerance.relative * entry.expected_norm + tolerance.floor * std::sqrt(whole);
  return errors;
}

// One measurement on a small tensor may come out low by chance, so no tensor's relative rounding is taken to
// be below the median of all tensors.
void allow_for_rounding(std::vector<TensorError>& errors, const std::vector<TensorError>& rounding) {
  std::vector<double> shares;
  for (const TensorError& tensor : rounding) {
    if (tensor.expected_norm > 0) shares.push_back(tensor.error / tensor.expected_norm);
  }
  std::ranges::sort(shares);
  const double usual = shares.empty() ? 0 : shares[shares.size() / 2];
  for (size_t i = 0; i < errors.size(); ++i)
    errors[i].allowed += kRoundingMargin * std::max(rounding[i].error, usual * rounding[i].expected_norm);
}

}  // namespace braid
