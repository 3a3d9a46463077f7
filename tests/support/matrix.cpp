#include "tests/support/matrix.h"

#include <algorithm>
#include <cmath>

namespace braid::test {

Matrix Matrix::block(Range row_range, Range column_range) const {
  Matrix part(row_range.size(), column_range.size());
  for (int64_t i = 0; i < part.rows; ++i) {
    for (int64_t j = 0; j < part.columns; ++j)
      part(i, j) = (*this)(row_range.begin + i, column_range.begin + j);
  }
  return part;
}

Matrix Matrix::transposed() const {
  Matrix turned(columns, rows);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) turned(j, i) = (*this)(i, j);
  }
  return turned;
}

Matrix random_matrix(int64_t rows, int64_t columns, uint64_t seed, float deviation) {
  std::vector<float> values(rows * columns);
  fill_normal(RandomKey{seed}, {}, deviation, values);
  Matrix matrix(rows, columns);
  std::ranges::transform(values, matrix.values.begin(),
                         [](float value) { return static_cast<float>(BFloat16::from(value)); });
  return matrix;
}

Tensor to_tensor(Device& device, const Matrix& matrix, DType dtype) {
  return device.cast(
      device.upload(std::vector<float>(matrix.values.begin(), matrix.values.end()), matrix.columns), dtype);
}

Matrix to_matrix(Device& device, const Tensor& tensor) {
  Matrix matrix(tensor.rows(), tensor.columns());
  std::ranges::copy(device.download(tensor), matrix.values.begin());
  return matrix;
}

testing::AssertionResult is_near(const Matrix& actual, const Matrix& expected, double tolerance) {
  if (actual.rows != expected.rows || actual.columns != expected.columns)
    return testing::AssertionFailure() << "the shapes differ";
  double error = 0;
  double norm = 0;
  for (size_t i = 0; i < actual.values.size(); ++i) {
    error += std::pow(actual.values[i] - expected.values[i], 2);
    norm += std::pow(expected.values[i], 2);
  }
  if (std::sqrt(error) <= tolerance * std::sqrt(norm)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the relative error is " << std::sqrt(error / norm) << ", above "
                                     << tolerance;
}

Matrix finite_differences(Matrix& point, const std::function<double()>& function) {
  constexpr double kStep = 1e-5;
  Matrix gradient(point.rows, point.columns);
  for (size_t i = 0; i < point.values.size(); ++i) {
    const double centre = point.values[i];
    point.values[i] = centre + kStep;
    const double above = function();
    point.values[i] = centre - kStep;
    gradient.values[i] = (above - function()) / (2 * kStep);
    point.values[i] = centre;
  }
  return gradient;
}

void PlainStore::add(Parameter& parameter, const Matrix& weight) {
  parameter.attach(*this);
  tensors_[{&parameter, Part::Weight}] = to_tensor(device_, weight);
  if (is_trainable(&parameter))
    tensors_[{&parameter, Part::Gradient}] = device_.zeros(DType::Float32, weight.rows, weight.columns);
}

}  // namespace braid::test
