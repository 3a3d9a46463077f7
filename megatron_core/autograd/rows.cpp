// Operations that pick, copy, weight and add up whole rows.
#include "megatron_core/autograd/ops.h"

namespace braid::ops {
namespace {

Tensor gathered(Pass& pass, const Tensor& table, const Tensor& indices) {
  Tensor out = pass.empty(indices.size(), table.columns());
  pass.run(kernel::GatherRows{.table = table, .indices = indices, .out = out});
  return out;
}

Tensor mixed(Pass& pass, const Tensor& table, const RowCopies& order, const Tensor& factors) {
  Tensor out = pass.empty(order.copies.rows(), table.columns());
  pass.run(kernel::MixRows{.table = table, .sources = order.copies, .factors = factors, .out = out});
  return out;
}

// The gradient of the factors that have scaled the rows of `in`.
Tensor factor_gradient(Pass& pass, const Tensor& in, const Tensor& out_gradient) {
  const Tensor sums = pass.device().empty(DType::Float32, in.rows());
  pass.run(kernel::RowSquares{.in = out_gradient, .sums = sums, .times = in});
  return pass.device().cast(sums, out_gradient.dtype());
}

Pass::Backward scattering(Pass& pass, const Variable& input, const Tensor& indices, bool are_distinct) {
  return [&pass, indices, are_distinct, rows = input.value.rows(), columns = input.value.columns(),
          in_gradient = input.gradient](const Tensor& gradient) {
    const Tensor sum = pass.device().zeros(DType::Float32, rows, columns);
    pass.run(kernel::ScatterRows{.rows = gradient,
                                 .indices = indices,
                                 .table = sum.reshape(sum.size() / gradient.columns(), gradient.columns()),
                                 .are_distinct = are_distinct});
    in_gradient.add(pass.device(), pass.device().cast(sum, gradient.dtype()));
  };
}

}  // namespace

Variable take_rows(Pass& pass, const Variable& input, const Tensor& indices) {
  return pass.result(gathered(pass, input.value, indices), {input.gradient}, {},
                     scattering(pass, input, indices, false));
}

Variable take_elements(Pass& pass, const Variable& input, const Tensor& places) {
  return pass.result(gathered(pass, pass.device().contiguous(input.value).flat(), places), {input.gradient},
                     {}, scattering(pass, input, places, true));
}

Variable copy_rows(Pass& pass, const Variable& input, const RowCopies& order) {
  return pass.result(gathered(pass, input.value, order.rows), {input.gradient}, {},
                     [&pass, order, in_gradient = input.gradient](const Tensor& gradient) {
                       in_gradient.add(pass.device(), mixed(pass, gradient, order, {}));
                     });
}

Variable sum_copies(Pass& pass, const Variable& input, const RowCopies& order, const Variable& weights) {
  const Tensor factors = weights.value ? pass.device().cast(weights.value, DType::Float32) : Tensor();
  const auto backward = [&pass, order, factors, in_gradient = input.gradient,
                         weights_gradient = weights.gradient,
                         saved = weights.gradient ? input.save() : nullptr](const Tensor& gradient) {
    const Tensor of_copies = gathered(pass, gradient, order.rows);
    if (weights_gradient) weights_gradient.add(pass.device(), factor_gradient(pass, saved(), of_copies));
    if (factors) pass.run(kernel::ScaleRows{.in = of_copies, .factors = factors, .out = of_copies});
    in_gradient.add(pass.device(), of_copies);
  };
  return pass.result(mixed(pass, input.value, order, factors), {input.gradient, weights.gradient}, {},
                     backward);
}

Variable scale_rows(Pass& pass, const Variable& input, const Variable& factors) {
  const auto scaled = [&pass, wide = pass.device().cast(factors.value, DType::Float32)](const Tensor& in) {
    Tensor out = pass.device().empty_like(in);
    pass.run(kernel::ScaleRows{.in = in, .factors = wide, .out = out});
    return out;
  };
  const auto backward = [&pass, scaled, in_gradient = input.gradient, factors_gradient = factors.gradient,
                         saved = factors.gradient ? input.save() : nullptr](const Tensor& gradient) {
    if (in_gradient) in_gradient.add(pass.device(), scaled(gradient));
    if (factors_gradient) factors_gradient.add(pass.device(), factor_gradient(pass, saved(), gradient));
  };
  return pass.result(scaled(input.value), {input.gradient, factors.gradient}, {}, backward);
}

}  // namespace braid::ops
