// The activations, plain and gated.
#include <algorithm>
#include <cmath>

#include "megatron_core/backend/cpu/kernels.h"

namespace braid::cpu {
namespace {

// Fills `gates` with sigmoid(kPairSharpness g), for each clamped g of a row of pairs.
void sigmoid_gates(const Worker& worker, const float* pairs, float* gates, int64_t count) {
  for (int64_t i = 0; i < count; ++i) gates[i] = kPairSharpness * std::min(pairs[2 * i], kPairLimit);
  worker.kernels.activate({.kind = ActivationKind::Sigmoid, .n = count}, gates, gates);
}

float shifted_up(float up) { return std::clamp(up, -kPairLimit, kPairLimit) + 1; }

void activate_pairs(Team& team, const kernel::Activation& op) {
  team.for_each(rows_of(op.in, 2), [&](const Worker& worker, int64_t row) {
    const float* in = worker.load(op.in, row, worker.buffer(0));
    float* out = Worker::target(op.out, row, worker.buffer(1));
    sigmoid_gates(worker, in, out, op.out.columns());
    for (int64_t i = 0; i < op.out.columns(); ++i)
      out[i] *= std::min(in[2 * i], kPairLimit) * shifted_up(in[2 * i + 1]);
    worker.store(out, op.out, row);
  });
}

void activate_pairs_backward(Team& team, const kernel::ActivationBackward& op) {
  team.for_each(rows_of(op.in, 4), [&](const Worker& worker, int64_t row) {
    const float* in = worker.load(op.in, row, worker.buffer(0));
    const float* out_gradient = worker.load(op.out_gradient, row, worker.buffer(1));
    float* in_gradient = Worker::target(op.in_gradient, row, worker.buffer(2));
    float* gates = worker.buffer(3);
    sigmoid_gates(worker, in, gates, op.out_gradient.columns());
    for (int64_t i = 0; i < op.out_gradient.columns(); ++i) {
      const float g = std::min(in[2 * i], kPairLimit), up = in[2 * i + 1], gated = out_gradient[i] * gates[i];
      in_gradient[2 * i] =
          in[2 * i] > kPairLimit ? 0 : gated * shifted_up(up) * (1 + kPairSharpness * g * (1 - gates[i]));
      in_gradient[2 * i + 1] = std::abs(up) > kPairLimit ? 0 : gated * g;
    }
    worker.store(in_gradient, op.in_gradient, row);
  });
}

ActivationRun run_for(ActivationKind kind, const Tensor& in, const Tensor& out, bool has_one_type) {
  return {.kind = kind,
          .dtype = has_one_type ? in.dtype() : DType::Float32,
          .n = out.columns(),
          .gated = in.columns() != out.columns()};
}

}  // namespace

// Operands of one type are used where they lie. Those of different types pass through buffers of floats.
void run(Team& team, const kernel::Activation& op) {
  if (op.kind == ActivationKind::ClampedPairs) return activate_pairs(team, op);
  const bool has_one_type = op.out.dtype() == op.in.dtype();
  const ActivationRun run = run_for(op.kind, op.in, op.out, has_one_type);
  team.for_each(rows_of(op.in, 2), [&](const Worker& worker, int64_t row) {
    if (has_one_type) return worker.kernels.activate(run, op.in.address(row), op.out.address(row));
    float* out = Worker::target(op.out, row, worker.buffer(1));
    worker.kernels.activate(run, worker.load(op.in, row, worker.buffer(0)), out);
    worker.store(out, op.out, row);
  });
}

void run(Team& team, const kernel::ActivationBackward& op) {
  if (op.kind == ActivationKind::ClampedPairs) return activate_pairs_backward(team, op);
  const bool has_one_type =
      op.out_gradient.dtype() == op.in.dtype() && op.in_gradient.dtype() == op.in.dtype();
  const ActivationRun run = run_for(op.kind, op.in, op.out_gradient, has_one_type);
  team.for_each(rows_of(op.in, 3), [&](const Worker& worker, int64_t row) {
    if (has_one_type) {
      return worker.kernels.activate_backward(run, op.in.address(row), op.out_gradient.address(row),
                                              op.in_gradient.address(row));
    }
    float* in_gradient = Worker::target(op.in_gradient, row, worker.buffer(2));
    worker.kernels.activate_backward(run, worker.load(op.in, row, worker.buffer(0)),
                                     worker.load(op.out_gradient, row, worker.buffer(1)), in_gradient);
    worker.store(in_gradient, op.in_gradient, row);
  });
}

}  // namespace braid::cpu
