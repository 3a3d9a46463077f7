#include "megatron_core/backend/op_checks.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace braid {
namespace {

constexpr DType kFloat = DType::Float32;
constexpr int64_t kGuardRows = 8;

// One device's side of a check. Tensors start random, with guards around them, and are all compared at the
// end.
class Bench {
 public:
  Bench(Device& on, DType type, bool is_awkward) : device(on), dtype(type), awkward(is_awkward) {}

  // Where the case is awkward, it is a slice of columns.
  Tensor matrix(int64_t height, int64_t columns, DType type) {
    return add(height, columns, type, awkward ? 3 : 0);
  }
  Tensor matrix(int64_t height, int64_t columns) { return matrix(height, columns, dtype); }
  Tensor matrix() { return matrix(rows, width); }
  Tensor packed(int64_t height, int64_t columns, DType type) { return add(height, columns, type, 0); }
  Tensor floats(int64_t count) { return packed(count, 1, kFloat); }
  Tensor squares(int64_t count) {
    Tensor values = floats(count);
    device.run(kernel::Multiply{values, values, values});
    return values;
  }
  Tensor integers(int64_t height, int64_t columns, int32_t limit) {
    std::vector<int32_t> values(height * columns);
    for (int32_t& value : values) value = static_cast<int32_t>((key_ = key_.derive(0)).bits % limit);
    return kept_.emplace_back(device.upload(values, columns));
  }
  // Not compared.
  Tensor own_floats(int64_t height, int64_t columns) {
    return kept_.emplace_back(device.empty(kFloat, height, columns));
  }
  kernel::DropoutMask mask(int64_t height, float probability) {
    return {probability, {7}, integers(height, 2, 1000), 3};
  }

  double error_beside(const Bench& reference) const {
    double worst = 0;
    for (size_t i = 0; i < guarded_.size(); ++i) {
      const auto& [whole, margin] = guarded_[i];
      const std::vector<float> actual = device.download(whole);
      const std::vector<float> expected = reference.device.download(reference.guarded_[i].whole);
      double error = 0;
      double size = 1e-30;
      for (int64_t at = 0; at < whole.size(); ++at) {
        const bool is_inside = Range{kGuardRows, whole.rows() - kGuardRows}.contains(at / whole.columns()) &&
                               Range{margin, whole.columns() - margin}.contains(at % whole.columns());
        if (!std::isfinite(actual[at] - expected[at]) || (!is_inside && actual[at] != expected[at]))
          return INFINITY;
        error += std::pow(double{actual[at]} - expected[at], 2);
        size += is_inside ? std::pow(expected[at], 2) : 0;
      }
      worst = std::max(worst, std::sqrt(error / size));
    }
    return worst;
  }

  Device& device;
  const DType dtype;
  const bool awkward;
  const int64_t rows = awkward ? 37 : 24;
  const int64_t width = awkward ? 261 : 288;

 private:
  struct Guarded {
    Tensor whole;
    int64_t margin;
  };

  Tensor add(int64_t height, int64_t columns, DType type, int64_t margin) {
    std::vector<float> values((height + 2 * kGuardRows) * (columns + 2 * margin));
    fill_normal(key_ = key_.derive(0), {}, 1, values);
    const Tensor whole = device.cast(kept_.emplace_back(device.upload(values, columns + 2 * margin)), type);
    guarded_.push_back({whole, margin});
    return whole.slice_rows(Range{0, height}.shifted(kGuardRows))
        .slice_columns(Range{0, columns}.shifted(margin));
  }

  RandomKey key_;
  std::vector<Guarded> guarded_;
  std::vector<Tensor> kept_;
};

void elementwise(Bench& b) {
  const Tensor in_place = b.matrix();
  b.device.run(kernel::Fill{b.matrix(), 0.5F});
  b.device.run(kernel::Copy{b.matrix(), b.matrix(b.rows, b.width, kFloat), -3});
  b.device.run(kernel::Copy{b.matrix(b.rows, b.width, kFloat), b.matrix()});
  b.device.run(kernel::Add{in_place, b.matrix(), in_place, 2});
  b.device.run(kernel::Add{b.matrix(), b.matrix(1, b.width), b.matrix()});
  b.device.run(kernel::Multiply{b.matrix(), b.matrix(), b.matrix()});
  b.device.run(kernel::Multiply{b.matrix(), b.matrix(1, b.width, kFloat), b.matrix()});
  b.device.run(kernel::InverseRoot{b.squares(b.width)});
}

void gemm(Bench& b) {
  const int64_t depth = b.awkward ? 19 : 32;
  for (int variant = 0; variant < 8; ++variant) {
    const bool transpose_a = variant % 2 == 1;
    const bool transpose_b = variant % 4 >= 2;
    const bool has_bias = variant % 3 == 0;
    b.device.run(kernel::Gemm{.a = transpose_a ? b.matrix(depth, b.rows) : b.matrix(b.rows, depth),
                              .b = transpose_b ? b.matrix(b.width, depth) : b.matrix(depth, b.width),
                              .out = b.matrix(b.rows, b.width, variant % 5 == 1 ? kFloat : b.dtype),
                              .bias = has_bias ? b.packed(b.width, 1, b.dtype) : Tensor(),
                              .transpose_a = transpose_a,
                              .transpose_b = transpose_b,
                              .accumulate = variant % 3 == 1,
                              .scale = has_bias ? 1 : -0.5F});
  }
}

void row_sums(Bench& b) {
  b.device.run(kernel::SumRows{b.matrix(), b.floats(b.width)});
  b.device.run(kernel::SumRows{b.matrix(), b.floats(b.width), b.matrix()});
  b.device.run(kernel::RowSquares{b.matrix(b.rows, b.width, kFloat), b.floats(b.rows)});
}

void embedding(Bench& b) {
  b.device.run(kernel::GatherRows{b.matrix(9, b.width, kFloat), b.integers(b.rows, 1, 14), b.matrix(), 2});
  b.device.run(kernel::ScatterRows{b.matrix(), b.integers(b.rows, 1, 14), b.matrix(9, b.width, kFloat), 2});
}

void norms(Bench& b) {
  for (const NormKind kind : {NormKind::Layer, NormKind::RootMeanSquare}) {
    for (const int64_t runs : {1, 3}) {
      const bool is_full = kind == NormKind::Layer;
      const auto optional = [&](const Tensor& tensor) { return is_full ? tensor : Tensor(); };
      const int64_t width = b.width / runs;
      const kernel::Norm norm{.kind = kind,
                              .epsilon = 1e-3F,
                              .in = b.matrix(),
                              .addend = optional(b.matrix()),
                              .sum = optional(b.matrix()),
                              .weight = b.packed(width, 1, b.dtype),
                              .bias = optional(b.packed(width, 1, b.dtype)),
                              .out = b.matrix(),
                              .statistics = b.packed(b.rows, 2 * runs, kFloat)};
      b.device.run(norm);
      b.device.run(kernel::NormBackward{kind, is_full ? norm.sum : norm.in, norm.weight, norm.statistics,
                                        b.matrix(), optional(b.matrix()), b.matrix(), b.floats(width),
                                        optional(b.floats(width))});
    }
  }
}

void activations(Bench& b) {
  for (const auto kind : {ActivationKind::Gelu, ActivationKind::GeluTanh, ActivationKind::Silu,
                          ActivationKind::Relu, ActivationKind::Sigmoid, ActivationKind::Tanh}) {
    for (const int64_t width : {b.width, 2 * b.width}) {
      const Tensor in = b.matrix(3, width);
      b.device.run(kernel::Activation{kind, in, b.matrix(3, b.width)});
      b.device.run(kernel::ActivationBackward{kind, in, b.matrix(3, b.width), b.matrix(3, width)});
    }
  }
}

void rotation(Bench& b) {
  const int64_t head_size = b.width / 9;
  for (const bool inverse : {false, true})
    b.device.run(kernel::Rotate{b.matrix(), b.matrix(), b.packed(11, inverse ? 16 : 26, kFloat),
                                b.integers(b.rows, 1, 11), 7, head_size, inverse});
}

void dropout(Bench& b) { b.device.run(kernel::Dropout{b.matrix(), b.matrix(), b.mask(b.rows, 0.3F)}); }

void attend(Bench& b, const std::vector<int32_t>& offsets, int64_t head_size, float dropout, int64_t past) {
  const int64_t rows = offsets.back();
  const kernel::Attention forward{b.matrix(rows, 4 * head_size),
                                  b.matrix(past + rows, 2 * head_size),
                                  b.matrix(past + rows, 2 * head_size),
                                  offsets,
                                  head_size,
                                  b.mask(rows, dropout),
                                  b.matrix(rows, 4 * head_size),
                                  b.own_floats(rows, 4)};
  b.device.run(forward);
  if (past > 0) return;
  b.device.run(kernel::AttentionBackward{forward, b.matrix(rows, 4 * head_size),
                                         b.matrix(rows, 4 * head_size), b.matrix(rows, 2 * head_size),
                                         b.matrix(rows, 2 * head_size)});
}

// The aligned case is one that a fused kernel takes.
void attention(Bench& b) {
  if (!b.awkward) return attend(b, {0, 64, 128}, 64, 0, 0);
  attend(b, {0, 1, 270, 279}, 5, 0.2F, 0);
  attend(b, {0, 3}, 5, 0, 9);
}

void cross_entropy(Bench& b) {
  constexpr int64_t kRows = 5;
  const int64_t tokens = 9 * b.width;
  const Tensor labels = b.integers(kRows, 1, static_cast<int32_t>(2 * tokens));
  const Tensor statistics = b.packed(2 * kRows, kernel::LogitStatistics::kColumns, kFloat);
  const kernel::LogitShard first{b.matrix(kRows, tokens, kFloat), labels, 0};
  const kernel::LogitShard second{b.matrix(kRows, tokens, kFloat), labels, tokens};
  b.device.run(kernel::LogitStatistics{first, statistics.slice_rows({0, kRows})});
  b.device.run(kernel::LogitStatistics{second, statistics.slice_rows({kRows, 2 * kRows})});
  b.device.run(kernel::CrossEntropy{first, statistics, b.floats(1), b.matrix(kRows, tokens), 3});
  b.device.run(kernel::CrossEntropy{second, statistics, b.floats(1), second.logits, 3});
}

void updates(Bench& b) {
  const int64_t size = b.rows * b.width;
  const Tensor squared_norm = b.squares(1);
  b.device.run(kernel::SumOfSquares{b.floats(size), squared_norm});
  const auto update = [&](const Tensor& norm) {
    return kernel::Update{b.floats(size),
                          b.floats(size),
                          b.dtype == kFloat ? Tensor() : b.packed(size, 1, b.dtype),
                          norm,
                          50,
                          0.3F,
                          0.1F};
  };
  b.device.run(kernel::AdamW{update(squared_norm), b.floats(size), b.squares(size), 0.9, 0.8, 1e-2F, 3});
  b.device.run(kernel::Sgd{update(squared_norm), b.awkward ? b.floats(size) : Tensor(), 0.7F});
  const Tensor overflowed = b.own_floats(1, 1);
  b.device.run(kernel::Fill{overflowed, b.awkward ? NAN : INFINITY});
  b.device.run(kernel::Sgd{update(overflowed)});
}

}  // namespace

std::vector<OpCheck> check_operations(Device& tested, Device& reference) {
  const std::vector<std::pair<const char*, void (*)(Bench&)>> cases{
      {"elementwise", elementwise},     {"gemm", gemm},       {"row sums", row_sums},
      {"embedding", embedding},         {"norms", norms},     {"activations", activations},
      {"rotation", rotation},           {"dropout", dropout}, {"attention", attention},
      {"cross-entropy", cross_entropy}, {"updates", updates}};
  std::vector<OpCheck> checks;
  for (const auto& [name, run] : cases) {
    for (const auto& [dtype, allowed] :
         {std::pair{kFloat, 1e-5}, {DType::BFloat16, 1e-2}, {DType::Float16, 2e-3}}) {
      for (const bool awkward : {false, true}) {
        Bench actual(tested, dtype, awkward);
        Bench expected(reference, dtype, awkward);
        run(actual);
        run(expected);
        checks.push_back({fmt::format("{}, {}, {}", name, name_of(dtype), awkward ? "strided" : "aligned"),
                          actual.error_beside(expected), allowed});
      }
    }
  }
  return checks;
}

}  // namespace braid
