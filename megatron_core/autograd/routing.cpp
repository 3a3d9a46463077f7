// Choosing experts for tokens, and weighting what they return.
#include <algorithm>
#include <cmath>

#include "megatron_core/autograd/ops.h"
#include "megatron_core/autograd/router_losses.h"

namespace braid::ops {
namespace {

// Appends a row's choices to `chosen`, and turns its logits into weights.
void route_row(std::span<float> row, int64_t count, bool renormalizes, std::vector<int32_t>& chosen) {
  std::vector<bool> is_chosen(row.size());
  for (int64_t taken = 0; taken < count; ++taken) {
    int32_t best = -1;
    for (int32_t expert = 0; expert < std::ssize(row); ++expert) {
      if (!is_chosen[expert] && (best < 0 || row[expert] > row[best])) best = expert;
    }
    is_chosen[best] = true;
    chosen.push_back(best);
  }
  const float largest = row[chosen.end()[-count]];
  float sum = 0;
  for (size_t expert = 0; expert < row.size(); ++expert)
    sum += row[expert] = renormalizes && !is_chosen[expert] ? 0 : std::exp(row[expert] - largest);
  for (float& weight : row) weight /= sum;
}

// Each row's sum of the products of `a` and `b`, times `scale`, in fp32.
Tensor row_products(Pass& pass, const Tensor& a, const Tensor& b, float scale) {
  Tensor sums = pass.device().empty(DType::Float32, a.rows());
  pass.run(kernel::RowSquares{.in = a, .sums = sums, .times = b, .scale = scale});
  return sums;
}

}  // namespace

// With p the weights and g their gradient, the logits' gradient is p g - p sum(p g). The router's own losses
// are taken in the backward pass, which runs once even where the forward pass is recomputed.
Routing route(Pass& pass, const Variable& logits, const RouterOptions& options) {
  Device& device = pass.device();
  const int64_t experts = logits.value.columns();
  const Tensor dense = device.empty_like(logits.value);
  pass.run(kernel::Copy{.in = logits.value, .out = dense});
  std::vector<float> host_logits = device.download(dense);
  std::vector<float> values = host_logits;
  Routing routing;
  for (int64_t row = 0; row < dense.rows(); ++row)
    route_row(std::span(values).subspan(row * experts, experts), options.chosen, options.renormalizes,
              routing.chosen);

  const Tensor weights = device.upload(values, experts);
  const auto backward = [&pass, options, weights, logits_gradient = logits.gradient,
                         host_logits = std::move(host_logits),
                         chosen = routing.chosen](const Tensor& gradient) {
    const Tensor products = pass.device().empty_like(weights), out = pass.device().empty_like(gradient);
    pass.run(kernel::Multiply{.a = weights, .b = gradient, .out = products});
    const RouterLossTerms terms(pass.host_batch(), host_logits, chosen,
                                {options.balance_coefficient, options.z_coefficient},
                                pass.options().loss_seed);
    if (pass.options().routing != nullptr) terms.add_to(*pass.options().routing, options.layer);
    if (options.balance_coefficient > 0 || options.z_coefficient > 0)
      pass.run(kernel::Add{
          .a = products, .b = pass.device().upload(terms.gradient, weights.columns()), .out = products});
    pass.run(kernel::ScaleRows{weights, row_products(pass, weights, gradient, -1), out, products});
    logits_gradient.add(pass.device(), out);
  };
  routing.weights = pass.result(device.cast(weights, pass.options().dtype), {logits.gradient}, {}, backward);
  return routing;
}

Variable scale_rows(Pass& pass, const Variable& input, const Variable& factors) {
  const auto scaled = [&pass, wide = pass.device().cast(factors.value, DType::Float32)](const Tensor& in) {
    Tensor out = pass.device().empty_like(in);
    pass.run(kernel::ScaleRows{.in = in, .factors = wide, .out = out});
    return out;
  };
  const auto backward = [&pass, scaled, in_gradient = input.gradient, factors_gradient = factors.gradient,
                         saved = factors.gradient ? input.save() : nullptr](const Tensor& gradient) {
    Device& device = pass.device();
    if (in_gradient) in_gradient.add(device, scaled(gradient));
    if (factors_gradient)
      factors_gradient.add(device, device.cast(row_products(pass, gradient, saved(), 1), gradient.dtype()));
  };
  return pass.result(scaled(input.value), {input.gradient, factors.gradient}, {}, backward);
}

}  // namespace braid::ops
