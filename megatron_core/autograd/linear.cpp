#include "megatron_core/autograd/ops.h"

namespace braid::ops {
namespace {

// The backward pass of factor * input * transpose(weight[rows]).
Pass::Backward product_backward(Pass& pass, const Variable& input, Parameter& weight, Range rows,
                                float factor) {
  return [&pass, &weight, rows, factor, in_gradient = input.gradient,
          saved = is_trainable(&weight) ? input.save() : nullptr](const Tensor& gradient) {
    if (in_gradient)
      in_gradient.add_product(pass.device(),
                              {.a = gradient, .b = pass.weight(&weight)->slice_rows(rows), .scale = factor});
    // Rebuilding the input may take a collective, which must not queue behind the collective on
    // the input's gradient.
    const Tensor early = saved && !pass.tape().defers() ? saved() : Tensor();
    pass.tape().hand_over({&weight}, [&pass, &weight, rows, factor, saved, early, gradient] {
      pass.run(kernel::Gemm{.a = gradient,
                            .b = early ? early : saved(),
                            .out = gradient_of(&weight)->slice_rows(rows),
                            .transpose_a = true,
                            .accumulate = true,
                            .scale = factor});
    });
  };
}

}  // namespace

Variable embedding(Pass& pass, Parameter& table, const Tensor& indices) {
  const int64_t first = table.pieces().front().rows.begin;
  const Tensor out = pass.empty(indices.size(), table.columns());
  // The table is read in its stored type: converting only the gathered rows is cheaper than converting all.
  pass.run(kernel::GatherRows{.table = *Lease(table, ParameterStore::Part::Weight),
                              .indices = indices,
                              .out = out,
                              .first_index = first});
  return pass.result(out, {}, {&table}, [&pass, &table, indices, first](const Tensor& gradient) {
    pass.tape().hand_over({&table}, [&pass, &table, indices, first, gradient] {
      pass.run(kernel::ScatterRows{
          .rows = gradient, .indices = indices, .table = *gradient_of(&table), .first_index = first});
    });
  });
}

Variable linear(Pass& pass, const Variable& input, const LinearWeights& weights) {
  Parameter* weight = weights.weight;
  Parameter* bias = weights.bias;
  const Range rows = weights.rows.value_or(Range{0, weight->rows()});
  const Tensor out = weights.fp32_output
                         ? pass.device().empty_logits(DType::Float32, input.value.rows(), rows.size())
                         : pass.empty(input.value.rows(), rows.size());
  pass.run(kernel::Gemm{.a = input.value,
                        .b = pass.weight(weight)->slice_rows(rows),
                        .out = out,
                        .bias = *pass.weight(weights.add_bias ? bias : nullptr),
                        .transpose_b = true});
  return pass.result(
      out, {input.gradient}, {weight, bias},
      [&pass, bias, backward = product_backward(pass, input, *weight, rows, 1)](const Tensor& gradient) {
        pass.tape().hand_over({bias}, [&pass, bias, gradient] {
          pass.run(kernel::SumRows{.in = gradient, .sum = *gradient_of(bias)});
        });
        backward(gradient);
      });
}

Variable add_linear(Pass& pass, const Variable& sum, int64_t first_column, const Variable& input,
                    Parameter& weight, float factor) {
  const Range columns = Range{0, weight.rows()}.shifted(first_column);
  pass.run(kernel::Gemm{.a = input.value,
                        .b = *pass.weight(&weight),
                        .out = sum.value.slice_columns(columns),
                        .transpose_b = true,
                        .accumulate = true,
                        .scale = factor});
  return pass.result(
      sum.value, {sum.gradient, input.gradient}, {&weight},
      [&pass, columns, sum_gradient = sum.gradient,
       backward = product_backward(pass, input, weight, {0, weight.rows()}, factor)](const Tensor& gradient) {
        sum_gradient.add(pass.device(), gradient);
        backward(gradient.slice_columns(columns));
      });
}

}  // namespace braid::ops
