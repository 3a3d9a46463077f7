#include "megatron_core/backend/cpu/column_sums.h"
#include "megatron_core/backend/cpu/kernels.h"

namespace braid::cpu {
namespace {

// A parameter vector as floats, or null if it is absent.
const float* load_vector(const Worker& worker, const Tensor& vector, float* spare) {
  return vector ? worker.load(as_row(vector), 0, spare) : nullptr;
}

const float* load_gain(const Worker& worker, const Tensor& weight, float offset, float* spare) {
  const float* values = load_vector(worker, weight, spare);
  if (offset == 0) return values;
  std::transform(values, values + weight.size(), spare, [=](float value) { return value + offset; });
  return spare;
}

}  // namespace

void run(Team& team, const kernel::Norm& op) {
  const int64_t width = op.weight.size();
  const int64_t columns = op.in.columns();
  team.split(rows_of(op.in, 4), [&](const Worker& worker, Range rows) {
    const float* weight = load_gain(worker, op.weight, op.gain_offset, worker.buffer(2));
    const float* bias = load_vector(worker, op.bias, worker.buffer(3));
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const float* in = worker.load(op.in, row, worker.buffer(0));
      if (op.addend) {
        float* sum = Worker::target(op.sum, row, worker.buffer(0));
        worker.kernels.add_scaled(in, worker.load(op.addend, row, worker.buffer(1)), 1, sum, columns);
        worker.store(sum, op.sum, row);
        in = worker.load(op.sum, row, sum);  // the rounded sum, which the backward pass will also read
      }
      float* out = Worker::target(op.out, row, worker.buffer(1));
      auto* statistics = op.statistics.row<float>(row);
      for (int64_t at = 0; at < columns; at += width, statistics += 2) {
        worker.kernels.norm({in + at, weight, width, op.kind == NormKind::Layer}, bias, op.epsilon, out + at,
                            statistics);
      }
      worker.store(out, op.out, row);
    }
  });
}

void run(Team& team, const kernel::NormBackward& op) {
  const int64_t width = op.weight.size();
  const int64_t columns = op.in.columns();
  const ColumnSums sums(team, rows_of(op.in, 5), 2 * width, op.grid);  // the weight's, then the bias's
  sums.for_runs([&](const Worker& worker, Range rows) {
    const VectorKernels& kernels = worker.kernels;
    const float* weight = load_gain(worker, op.weight, op.gain_offset, worker.buffer(3));
    float* weight_terms = op.weight_gradient ? worker.buffer(4) : nullptr;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const float* in = worker.load(op.in, row, worker.buffer(0));
      const float* out_gradient = worker.load(op.out_gradient, row, worker.buffer(1));
      float* in_gradient =
          op.in_gradient ? Worker::target(op.in_gradient, row, worker.buffer(2)) : worker.buffer(2);
      const auto* statistics = op.statistics.row<float>(row);
      for (int64_t at = 0; at < columns; at += width, statistics += 2) {
        if (op.bias_gradient) sums.add(row, out_gradient + at, {width, 2 * width});
        kernels.norm_backward({in + at, weight, width, op.kind == NormKind::Layer}, statistics,
                              out_gradient + at, in_gradient + at, weight_terms);
        if (op.weight_gradient) sums.add(row, weight_terms, {0, width});
      }
      if (!op.in_gradient) continue;
      if (op.addend) {
        kernels.add_scaled(in_gradient, worker.load(op.addend, row, worker.buffer(0)), 1, in_gradient,
                           columns);
      }
      worker.store(in_gradient, op.in_gradient, row);
    }
  });
  if (op.weight_gradient) sums.add_to(op.weight_gradient);
  if (op.bias_gradient) sums.add_to(op.bias_gradient, width);
}

}  // namespace braid::cpu
