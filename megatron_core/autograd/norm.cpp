#include "megatron_core/autograd/exact.h"
#include "megatron_core/autograd/ops.h"

namespace braid::ops {
namespace {

Tensor weight_or_zeros(Pass& pass, const WeightLease& weight, const NormWeights& weights) {
  return *weight ? *weight : pass.device().zeros(DType::Float32, weights.width);
}

// Adds the weights and settings to a norm whose input and output are set, and runs it.
// Returns the statistics.
Tensor run_forward(Pass& pass, const NormWeights& weights, kernel::Norm norm) {
  const WeightLease weight = pass.weight(weights.weight);
  const WeightLease bias = pass.weight(weights.bias);
  norm.kind = weights.kind;
  norm.epsilon = weights.epsilon;
  norm.weight = weight_or_zeros(pass, weight, weights);
  norm.gain_offset = weights.gain_offset;
  norm.bias = *bias;
  norm.statistics =
      pass.device().empty(DType::Float32, norm.in.rows(), 2 * norm.in.columns() / norm.weight.size());
  pass.run(norm);
  return norm.statistics;
}

// One kernel computes both the weight gradients and the input's gradient, so the weight gradients do not go
// through Tape::hand_over.
void run_backward(Pass& pass, const NormWeights& weights, kernel::NormBackward norm) {
  const WeightLease weight = pass.weight(weights.weight);
  const Lease weight_gradient = gradient_of(weights.weight);
  const Lease bias_gradient = gradient_of(weights.bias);
  norm.kind = weights.kind;
  norm.weight = weight_or_zeros(pass, weight, weights);
  norm.gain_offset = weights.gain_offset;
  norm.weight_gradient = *weight_gradient;
  norm.bias_gradient = *bias_gradient;
  norm.grid = exact::weight_gradient_grid(pass);
  pass.run(norm);
}

Variable record_norm(Pass& pass, const Variable& input, const NormWeights& weights, const Tensor& out,
                     const Tensor& statistics) {
  const auto backward = [&pass, input, weights, statistics](const Tensor& gradient) {
    const Tensor in_gradient = input.gradient ? pass.device().empty_like(gradient) : Tensor();
    run_backward(pass, weights,
                 {.in = input.value,
                  .statistics = statistics,
                  .out_gradient = gradient,
                  .addend = input.gradient.take(),
                  .in_gradient = in_gradient});
    input.gradient.add(pass.device(), in_gradient);
  };
  Variable output = pass.result(out, {input.gradient}, {weights.weight, weights.bias}, backward);
  if (pass.options().selective_recompute) {
    output.rebuild = [&pass, in = input.value, weights] {
      Tensor again = pass.device().empty_like(in);
      run_forward(pass, weights, {.in = in, .out = again});
      return again;
    };
  }
  return output;
}

}  // namespace

Variable norm(Pass& pass, const Variable& input, const NormWeights& weights) {
  const Tensor out = pass.device().empty_like(input.value);
  return record_norm(pass, input, weights, out, run_forward(pass, weights, {.in = input.value, .out = out}));
}

SumAndNorm add_norm(Pass& pass, const Variable& a, const Variable& b, const NormWeights& weights) {
  const Tensor total = pass.device().empty_like(a.value);
  const Tensor out = pass.device().empty_like(a.value);
  const Tensor statistics =
      run_forward(pass, weights, {.in = a.value, .addend = b.value, .sum = total, .out = out});
  const Variable sum = as_sum(pass, total, a, b);
  return {sum, record_norm(pass, sum, weights, out, statistics)};
}

Variable norm_heads(Pass& pass, const Variable& packed, HeadLayout heads, const NormWeights& query,
                    const NormWeights& key, const std::optional<NormWeights>& value) {
  struct Part {
    Range columns;
    std::optional<NormWeights> weights;  // absent for heads that pass unchanged
    Tensor statistics;
  };
  std::vector<Part> parts{{heads.queries(), query}};
  if (heads.key_heads > 0) parts.insert(parts.end(), {{heads.keys(), key}, {heads.values(), value}});
  const Tensor out = pass.device().empty_like(packed.value);
  Parameters parameters;
  for (auto& [columns, weights, statistics] : parts) {
    const Tensor in = packed.value.slice_columns(columns);
    if (!weights) {
      pass.run(kernel::Copy{.in = in, .out = out.slice_columns(columns)});
      continue;
    }
    statistics = run_forward(pass, *weights, {.in = in, .out = out.slice_columns(columns)});
    parameters.insert(parameters.end(), {weights->weight, weights->bias});
  }
  return pass.result(out, {packed.gradient}, parameters, [&pass, packed, parts](const Tensor& gradient) {
    const Tensor in_gradient = pass.device().empty_like(gradient);
    for (const auto& [columns, weights, statistics] : parts) {
      const Tensor from = gradient.slice_columns(columns), to = in_gradient.slice_columns(columns);
      if (weights) {
        run_backward(pass, *weights,
                     {.in = packed.value.slice_columns(columns),
                      .statistics = statistics,
                      .out_gradient = from,
                      .in_gradient = to});
      } else {
        pass.run(kernel::Copy{.in = from, .out = to});
      }
    }
    packed.gradient.add(pass.device(), in_gradient);
  });
}

}  // namespace braid::ops
