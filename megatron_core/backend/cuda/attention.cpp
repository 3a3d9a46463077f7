#include "megatron_core/backend/cuda/attention.h"

#include <fmt/core.h>

#include <cmath>

#include "megatron_core/backend/cuda/blocked_attention.h"

namespace braid::cuda {
namespace {

// The fused path takes only lengths that are multiples of kLengthUnit. cuDNN compiles a plan for each shape,
// which would not pay off if every batch had a new length.
constexpr int32_t kLengthUnit = 64;
constexpr double kTolerance = 2e-2;  // relative L2 error; both paths round their probabilities to 16 bits

double relative_error(std::span<const float> expected, std::span<const float> actual) {
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(double{expected[i]} - actual[i], 2);
    size += std::pow(expected[i], 2);
  }
  return std::sqrt(error / size);
}

}  // namespace

void Attention::run(const kernel::Attention& op) {
  if (!may_fuse(op) || !fused_->run(op).empty()) run_blocked(queue_, matmul_, op);
}

void Attention::run(const kernel::AttentionBackward& op) {
  if (!may_fuse(op.forward) || !fused_->run(op).empty()) run_blocked(queue_, matmul_, op);
}

bool Attention::may_fuse(const kernel::Attention& op) {
  const std::vector<int32_t>& offsets = op.segment_offsets;
  for (size_t i = 1; i < offsets.size(); ++i) {
    if (offsets[i] - offsets[i - 1] != offsets[1]) return false;
  }
  return offsets[1] % kLengthUnit == 0 && op.dropout.probability == 0 && op.key.rows() == op.query.rows() &&
         why_not_fused({op.query.dtype(), op.head_size, op.query.columns() / op.key.columns()}).empty();
}

const std::string& Attention::why_not_fused(const Kind& kind) {
  if (const auto found = verdicts_.find(kind); found != verdicts_.end()) return found->second;
  return verdicts_[kind] =
             kind.dtype == DType::Float32 ? "cuDNN has no fused attention in fp32" : try_both(kind);
}

std::string Attention::try_both(const Kind& kind) {
  constexpr int32_t kLength = 3 * kLengthUnit;
  constexpr int64_t kRows = int64_t{2} * kLength;
  const Range queries{0, 2 * kind.group * kind.head_size};
  const Range keys{queries.end, queries.end + 2 * kind.head_size};
  const Range values = keys.shifted(keys.size());

  Pool pool(backend_);
  const auto empty = [&](DType dtype, int64_t columns) {
    return Tensor(pool.allocate(kRows * columns * size_of(dtype)), dtype, kRows, columns);
  };
  const Tensor wide = empty(DType::Float32, values.end);
  std::vector<float> host(wide.size());
  const auto random = [&](uint64_t seed) {
    fill_normal({seed}, {}, 1, host);
    backend_.write(host.data(), wide);
    Tensor tensor = empty(kind.dtype, values.end);
    backend_.run(kernel::Copy{.in = wide, .out = tensor});
    return tensor;
  };
  const auto download = [&](const Tensor& tensor) {
    const Tensor packed = wide.flat().slice_rows({0, tensor.size()}).reshape(kRows, tensor.columns());
    std::vector<float> read(tensor.size());
    backend_.run(kernel::Copy{.in = tensor, .out = packed});
    backend_.read(packed, read.data());
    return read;
  };
  const Tensor packed = random(1);
  const Tensor out_gradient =
      random(2).flat().slice_rows({0, kRows * queries.size()}).reshape(kRows, queries.size());
  const auto passes = [&] {
    const Tensor gradients = empty(kind.dtype, values.end);
    return kernel::AttentionBackward{{.query = packed.slice_columns(queries),
                                      .key = packed.slice_columns(keys),
                                      .value = packed.slice_columns(values),
                                      .segment_offsets = {0, kLength, 2 * kLength},
                                      .head_size = kind.head_size,
                                      .out = empty(kind.dtype, queries.size()),
                                      .log_sum_exp = empty(DType::Float32, 2 * kind.group)},
                                     out_gradient,
                                     gradients.slice_columns(queries),
                                     gradients.slice_columns(keys),
                                     gradients.slice_columns(values)};
  };
  const kernel::AttentionBackward fused = passes();
  const kernel::AttentionBackward blocked = passes();
  std::string refusal = fused_->run(fused.forward);
  if (refusal.empty()) refusal = fused_->run(fused);
  if (!refusal.empty()) {
    backend_.synchronize();
    return refusal;
  }
  run_blocked(queue_, matmul_, blocked.forward);
  run_blocked(queue_, matmul_, blocked);
  for (const auto& [name, expected, actual] :
       {std::tuple{"output", blocked.forward.out, fused.forward.out},
        {"query gradient", blocked.query_gradient, fused.query_gradient},
        {"key gradient", blocked.key_gradient, fused.key_gradient},
        {"value gradient", blocked.value_gradient, fused.value_gradient}}) {
    if (const double error = relative_error(download(expected), download(actual)); !(error <= kTolerance))
      return fmt::format("in a trial, cuDNN's {} differs from the blocked path's by {:.3g} of its norm", name,
                         error);
  }
  return "";
}

}  // namespace braid::cuda
