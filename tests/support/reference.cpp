#include "tests/support/reference.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace braid::test::reference {
namespace {

double activate(double x, ActivationKind kind) {
  if (kind == ActivationKind::Relu) return std::max(x, 0.0);
  if (kind == ActivationKind::Sigmoid) return 1 / (1 + std::exp(-x));
  if (kind == ActivationKind::Tanh) return std::tanh(x);
  if (kind == ActivationKind::Silu) return x / (1 + std::exp(-x));
  if (kind == ActivationKind::Gelu) return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2;
  return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
}

double mask_factor(const kernel::DropoutMask& mask, const MicroBatch& batch, int64_t row, int64_t head,
                   int64_t column) {
  float factor = 1;
  const RandomPosition position{batch.coordinates[2 * row], head, batch.coordinates[2 * row + 1], column};
  if (mask.probability > 0) fill_dropout_mask(mask.key, position, mask.probability, {&factor, 1});
  return factor;
}

}  // namespace

Matrix add(Matrix a, const Matrix& b, double b_factor) {
  for (size_t i = 0; i < a.values.size(); ++i) a.values[i] += b_factor * b.values[i];
  return a;
}

Matrix multiply(Matrix a, const Matrix& b) {
  for (size_t i = 0; i < a.values.size(); ++i) a.values[i] *= b.values[i % b.values.size()];
  return a;
}

Matrix add_to_rows(Matrix in, const Matrix& bias) {
  for (int64_t i = 0; i < std::ssize(in.values); ++i) in.values[i] += bias.values[i % in.columns];
  return in;
}

Matrix product(const Matrix& a, const Matrix& b) {
  Matrix out(a.rows, b.columns);
  for (int64_t i = 0; i < a.rows; ++i) {
    for (int64_t k = 0; k < a.columns; ++k) {
      for (int64_t j = 0; j < b.columns; ++j) out(i, j) += a(i, k) * b(k, j);
    }
  }
  return out;
}

Matrix side_by_side(const Matrix& left, const Matrix& right) {
  Matrix out(left.rows, left.columns + right.columns);
  for (int64_t i = 0; i < out.rows; ++i) {
    for (int64_t j = 0; j < out.columns; ++j)
      out(i, j) = j < left.columns ? left(i, j) : right(i, j - left.columns);
  }
  return out;
}

Matrix activation(const Matrix& in, ActivationKind kind, bool gated) {
  Matrix out(in.rows, gated ? in.columns / 2 : in.columns);
  for (int64_t i = 0; i < out.rows; ++i) {
    for (int64_t j = 0; j < out.columns; ++j)
      out(i, j) = activate(in(i, j), kind) * (gated ? in(i, out.columns + j) : 1);
  }
  return out;
}

Matrix norm(const Matrix& in, NormKind kind, double epsilon, const Matrix& weight, const Matrix* bias) {
  Matrix out = in;
  const auto width = static_cast<double>(weight.rows);
  for (size_t first = 0; first < out.values.size(); first += weight.rows) {
    const std::span<double> run = std::span(out.values).subspan(first, weight.rows);
    double mean = 0;
    double variance = 0;
    for (const double x : run) mean += kind == NormKind::Layer ? x / width : 0;
    for (const double x : run) variance += (x - mean) * (x - mean) / width;
    for (size_t j = 0; j < run.size(); ++j) {
      run[j] = (run[j] - mean) / std::sqrt(variance + epsilon) * weight.values[j] +
               (bias != nullptr ? bias->values[j] : 0);
    }
  }
  return out;
}

Matrix dropout(Matrix in, const MicroBatch& batch, const kernel::DropoutMask& mask) {
  for (int64_t i = 0; i < in.rows; ++i) {
    for (int64_t j = 0; j < in.columns; ++j) in(i, j) *= mask_factor(mask, batch, i, 0, mask.first + j);
  }
  return in;
}

Matrix rotate(const Matrix& packed, const MicroBatch& batch, ops::HeadLayout heads, const Matrix& angles) {
  Matrix out = packed;
  for (int64_t row = 0; row < packed.rows; ++row) {
    for (int64_t start = 0; start < heads.keys().end; start += heads.head_size) {
      for (int64_t pair = 0; pair < angles.columns; ++pair) {
        const double angle = angles(batch.positions[row], pair);
        const int64_t x = start + pair;
        const int64_t y = x + angles.columns;
        out(row, x) = packed(row, x) * std::cos(angle) - packed(row, y) * std::sin(angle);
        out(row, y) = packed(row, y) * std::cos(angle) + packed(row, x) * std::sin(angle);
      }
    }
  }
  return out;
}

Matrix attention(const Matrix& packed, const MicroBatch& batch, ops::HeadLayout heads,
                 const kernel::DropoutMask& mask) {
  const int64_t size = heads.head_size;
  Matrix out(packed.rows, heads.queries().size());
  for (int64_t row = 0; row < packed.rows; ++row) {
    const int64_t first = *(std::ranges::upper_bound(batch.segment_offsets, row) - 1);
    for (int64_t head = 0; head < heads.query_heads; ++head) {
      const int64_t shared = head / (heads.query_heads / heads.key_heads) * size;
      double total = 0;
      for (int64_t key = first; key <= row; ++key) {
        double score = 0;
        for (int64_t j = 0; j < size; ++j)
          score += packed(row, head * size + j) * packed(key, heads.keys().begin + shared + j);
        const double weight = std::exp(score / std::sqrt(size));
        const double kept =
            weight * mask_factor(mask, batch, row, mask.first + head, batch.coordinates[2 * key + 1]);
        total += weight;
        for (int64_t j = 0; j < size; ++j)
          out(row, head * size + j) += kept * packed(key, heads.values().begin + shared + j);
      }
      for (int64_t j = 0; j < size; ++j) out(row, head * size + j) /= total;
    }
  }
  return out;
}

double cross_entropy(const Matrix& logits, const MicroBatch& batch) {
  double loss = 0;
  for (size_t i = 0; i < batch.labels.size(); ++i) {
    double total = 0;
    for (int64_t token = 0; token < logits.columns; ++token)
      total += std::exp(logits(batch.scored_rows[i], token));
    loss += std::log(total) - logits(batch.scored_rows[i], batch.labels[i]);
  }
  return loss;
}

}  // namespace braid::test::reference
