#include "megatron_core/autograd/exact.h"
#include "megatron_core/autograd/ops.h"

namespace braid::ops {
namespace {

Range columns_of(const ColumnFactors& factors) {
  return Range{0, factors.vector->size()}.shifted(factors.first_column);
}

// Every column's factor, as one fp32 row. A column that no vector covers gets 1.
Tensor factor_row(Pass& pass, int64_t width, const std::vector<ColumnFactors>& factors) {
  const Tensor all = pass.device().empty(DType::Float32, width);
  pass.run(kernel::Fill{.out = all, .value = 1});
  for (const ColumnFactors& part : factors) {
    const Tensor own = all.slice_rows(columns_of(part));
    const Lease stored(*part.vector, ParameterStore::Part::Weight);
    pass.run(kernel::Copy{.in = part.is_rounded ? pass.device().cast(*stored, pass.options().dtype) : *stored,
                          .out = own});
    if (part.constants) pass.run(kernel::Multiply{.a = own, .b = part.constants, .out = own});
  }
  return all.reshape(1, width);
}

void add_factor_gradient(Pass& pass, const ColumnFactors& part, const Tensor& in, const Tensor& gradient) {
  const Range columns = columns_of(part);
  const Lease total = gradient_of(part.vector);
  kernel::SumRows terms{.in = gradient.slice_columns(columns),
                        .sum = *total,
                        .times = in.slice_columns(columns),
                        .grid = exact::weight_gradient_grid(pass)};
  if (!part.constants) return pass.run(terms);
  if (pass.is_exact()) {  // the constants go into each leaf, since the product of a sum would round
    const Tensor scaled = pass.device().empty(DType::Float32, in.rows(), columns.size());
    pass.run(kernel::Multiply{.a = terms.times, .b = as_row(part.constants), .out = scaled});
    terms.times = scaled;
    return pass.run(terms);
  }
  terms.sum = pass.device().zeros(DType::Float32, columns.size());
  pass.run(terms);
  pass.run(kernel::Multiply{.a = terms.sum, .b = part.constants, .out = terms.sum});
  pass.run(kernel::Add{.a = *total, .b = terms.sum, .out = *total});
}

}  // namespace

Variable scale_columns(Pass& pass, const Variable& input, const std::vector<ColumnFactors>& factors) {
  const auto scaled = [&pass, row = factor_row(pass, input.value.columns(), factors)](const Tensor& in) {
    Tensor out = pass.device().empty_like(in);
    pass.run(kernel::Multiply{.a = in, .b = row, .out = out});
    return out;
  };
  Parameters vectors;
  for (const ColumnFactors& part : factors) vectors.push_back(part.vector);
  const auto backward = [=, &pass, saved = input.save(),
                         in_gradient = input.gradient](const Tensor& gradient) {
    if (in_gradient) in_gradient.add(pass.device(), scaled(gradient));
    pass.tape().hand_over(vectors, [&pass, factors, saved, gradient] {
      const Tensor in = saved();
      for (const ColumnFactors& part : factors) {
        if (is_trainable(part.vector)) add_factor_gradient(pass, part, in, gradient);
      }
    });
  };
  return pass.result(scaled(input.value), {input.gradient}, vectors, backward);
}

Variable add_to_columns(Pass& pass, const Variable& sum, int64_t first_column, const Variable& term,
                        float factor) {
  const Range columns = Range{0, term.value.columns()}.shifted(first_column);
  const Tensor part = sum.value.slice_columns(columns);
  pass.run(kernel::Add{.a = part, .b = term.value, .out = part, .b_factor = factor});
  const auto backward = [&pass, columns, factor, sum_gradient = sum.gradient,
                         term_gradient = term.gradient](const Tensor& gradient) {
    sum_gradient.add(pass.device(), gradient);
    if (!term_gradient) return;
    const Tensor scaled = pass.empty(gradient.rows(), columns.size());
    pass.run(kernel::Copy{.in = gradient.slice_columns(columns), .out = scaled, .scale = factor});
    term_gradient.add(pass.device(), scaled);
  };
  return pass.result(sum.value, {sum.gradient, term.gradient}, {}, backward);
}

}  // namespace braid::ops
