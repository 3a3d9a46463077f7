// Double-precision matrices on the host, for references to compute in.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <map>
#include <vector>

#include "megatron_core/backend/device.h"
#include "megatron_core/module/parameter.h"

namespace braid::test {

struct Matrix {
  Matrix(int64_t row_count, int64_t column_count)
      : rows(row_count), columns(column_count), values(rows * columns) {}

  double& operator()(int64_t row, int64_t column) { return values[row * columns + column]; }
  double operator()(int64_t row, int64_t column) const { return values[row * columns + column]; }
  Matrix block(Range row_range, Range column_range) const;
  Matrix transposed() const;

  int64_t rows, columns;
  std::vector<double> values;
};

// Normal values that bf16 holds exactly, so that every precision starts from the same numbers.
Matrix random_matrix(int64_t rows, int64_t columns, uint64_t seed, float deviation = 1);

Tensor to_tensor(Device& device, const Matrix& matrix, DType dtype = DType::Float32);
Matrix to_matrix(Device& device, const Tensor& tensor);

// In L2, relative to `expected`.
testing::AssertionResult is_near(const Matrix& actual, const Matrix& expected, double tolerance);

// The gradient of `function` by central differences. It reads `point`, which is moved and put back.
Matrix finite_differences(Matrix& point, const std::function<double()>& function);

// Storage for parameters in tests that have no optimizer.
class PlainStore final : public ParameterStore {
 public:
  explicit PlainStore(Device& device) : device_(device) {}

  void add(Parameter& parameter, const Matrix& weight);
  Tensor acquire(const Parameter& parameter, Part part) override { return tensors_.at({&parameter, part}); }
  void release(const Parameter& /*parameter*/, Part /*part*/) noexcept override {}
  void gradient_complete(const Parameter& parameter) override { ++completions[&parameter]; }

  std::map<const Parameter*, int> completions;

 private:
  Device& device_;
  std::map<std::pair<const Parameter*, Part>, Tensor> tensors_;
};

}  // namespace braid::test
