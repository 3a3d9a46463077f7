#include "megatron_core/autograd/routing/route.h"

#include <algorithm>
#include <cmath>
#include <optional>

namespace braid::ops {
namespace {

// Each is [tokens, experts for each]. The balance loss counts `largest`, which ignores bias and groups.
struct Choices {
  std::vector<int32_t> chosen, largest;
};

Choices choose_for_tokens(const Pass& pass, std::span<const float> logits, const RouterOptions& options,
                          ExpertChoice& choice) {
  const MicroBatch& batch = pass.host_batch();
  const int64_t experts = std::ssize(logits) / batch.rows(), each = options.rule.chosen;
  Choices all{std::vector<int32_t>(batch.tokens * each), std::vector<int32_t>(batch.tokens * each)};
  StepRouting* step = pass.options().routing;
  const RoutingControl control = step != nullptr ? step->control : RoutingControl();
  float margin = 0;
  if (control.replay != nullptr) {
    for (const float logit : logits) margin = std::max(margin, control.nearness * std::abs(logit));
  }
  ExpertChoice plain({.chosen = each}, {});
  for (int64_t row = 0; row < batch.tokens; ++row) {
    const std::span<const float> own = logits.subspan(row * experts, experts);
    const std::span chosen = std::span(all.chosen).subspan(row * each, each);
    const std::span largest = std::span(all.largest).subspan(row * each, each);
    choice.choose(own, chosen);
    plain.choose(own, largest);
    const std::array token{static_cast<int32_t>(options.layer), batch.coordinates[2 * row],
                           batch.coordinates[2 * row + 1]};
    if (control.replay != nullptr && control.replay->contains(token)) {
      const std::span<const int32_t> others = control.replay->at(token);
      const bool has_leant = choice.lean_to(others.first(each), margin, own, chosen);
      if (has_leant && step->control.near_ties != nullptr) ++*step->control.near_ties;
      plain.lean_to(others.last(each), margin, own, largest);
    }
    if (control.record == nullptr) continue;
    std::vector<int32_t>& noted = (*control.record)[token] = {chosen.begin(), chosen.end()};
    noted.insert(noted.end(), largest.begin(), largest.end());
  }
  return all;
}

// Adds the layer's losses and counts to the step's totals. Returns the losses' gradient, or an absent tensor
// if their coefficients are 0.
Tensor take_losses(Pass& pass, const RouterLossTerms& terms, std::span<const int32_t> chosen,
                   const RouterOptions& options, int64_t experts) {
  const auto [balance, z] = options.coefficients;
  const double seed = pass.options().loss_seed;
  std::vector<float> gradient(balance > 0 || z > 0 ? pass.host_batch().rows() * experts : 0);
  const RouterLosses losses = terms.evaluate({balance * seed, z * seed}, gradient);
  if (StepRouting* step = pass.options().routing) {
    step->losses.balance += losses.balance;
    step->losses.z += losses.z;
    const int64_t each = options.rule.chosen;
    for (const Range rows : terms.counted_rows()) {
      for (const int32_t expert : chosen.subspan(rows.begin * each, rows.size() * each))
        ++step->copies.at(options.layer * experts + expert);
    }
  }
  return gradient.empty() ? Tensor() : pass.device().upload(gradient, experts);
}

struct Routed {
  std::vector<int32_t> chosen;
  Tensor weights, slopes;  // fp32, as in ExpertChoice::weigh
  float coupling = 0;
  std::optional<RouterLossTerms> terms;  // for a backward pass
};

Routed route_on_host(Pass& pass, const Variable& logits, const RouterOptions& options) {
  Device& device = pass.device();
  const int64_t experts = logits.value.columns(), each = options.rule.chosen;
  std::vector<float> bias;
  if (options.bias != nullptr) bias = device.download(*Lease(*options.bias, ParameterStore::Part::Weight));
  ExpertChoice choice(options.rule, std::move(bias));
  std::vector<float> values = device.download(logits.value), weights(values.size()), slopes(values.size());
  const auto [chosen, largest] = choose_for_tokens(pass, values, options, choice);
  for (int64_t row = 0; row < pass.host_batch().tokens; ++row) {
    const auto row_of = [&](std::vector<float>& all) {
      return std::span(all).subspan(row * experts, experts);
    };
    choice.weigh(row_of(values), std::span(chosen).subspan(row * each, each), row_of(weights),
                 row_of(slopes));
  }
  Routed routed{.chosen = chosen, .weights = device.upload(weights, experts), .coupling = choice.coupling()};
  routed.slopes = options.rule.is_sigmoid ? device.upload(slopes, experts) : routed.weights;
  if (pass.recording() && logits.gradient)
    routed.terms.emplace(pass, std::move(values), largest, each, options.rule.is_sigmoid);
  return routed;
}

// For a dry run, whose tensors have no values.
Routed route_in_turn(Pass& pass, const Tensor& logits, const RouterRule& rule) {
  Routed routed{std::vector<int32_t>(pass.host_batch().tokens * rule.chosen),
                pass.device().empty_like(logits)};
  int32_t next = 0;
  for (int32_t& expert : routed.chosen)
    expert = std::exchange(next, next + 1 < logits.columns() ? next + 1 : 0);
  routed.slopes = rule.is_sigmoid ? pass.device().empty_like(logits) : routed.weights;
  return routed;
}

}  // namespace

// The router's own losses are taken in the backward pass, which runs once even where the forward pass is
// recomputed.
Routing route(Pass& pass, const Variable& logits, const RouterOptions& options) {
  const auto routed =
      std::make_shared<const Routed>(pass.device().is_dry() ? route_in_turn(pass, logits.value, options.rule)
                                                            : route_on_host(pass, logits, options));
  const auto backward = [&pass, options, routed, logits_gradient = logits.gradient](const Tensor& gradient) {
    const auto& [chosen, weights, slopes, coupling, terms] = *routed;
    const Tensor products = pass.device().empty_like(weights), out = pass.device().empty_like(gradient);
    const Tensor sums = pass.device().empty(DType::Float32, weights.rows());
    pass.run(kernel::Multiply{.a = slopes, .b = gradient, .out = products});
    if (const Tensor of_losses =
            terms ? take_losses(pass, *terms, chosen, options, weights.columns()) : Tensor())
      pass.run(kernel::Add{.a = products, .b = of_losses, .out = products});
    pass.run(kernel::RowSquares{.in = weights, .sums = sums, .times = gradient, .scale = -coupling});
    pass.run(kernel::ScaleRows{slopes, sums, out, products});
    logits_gradient.add(pass.device(), out);
  };
  return {routed->chosen, pass.result(pass.device().cast(routed->weights, pass.options().dtype),
                                      {logits.gradient}, {}, backward)};
}

}  // namespace braid::ops
