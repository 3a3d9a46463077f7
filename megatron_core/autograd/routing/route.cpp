#include "megatron_core/autograd/routing/route.h"

#include <algorithm>
#include <cmath>

#include "megatron_core/autograd/routing/choice.h"
#include "megatron_core/autograd/routing/losses.h"
#include "megatron_core/backend/router_math.h"

namespace braid::ops {
namespace {

// Each is int32 [tokens, experts for each]. The balance loss counts `largest`, which ignores bias and groups.
struct Choices {
  Tensor chosen, largest;
};

// Records the choices, or has them follow another run's at near ties.
void control_on_host(const Pass& pass, const Tensor& logits, const Tensor& bias, const RouterOptions& options,
                     Choices& choices) {
  Device& device = pass.device();
  const RoutingControl& control = pass.options().routing->control;
  const MicroBatch& batch = pass.host_batch();
  const int64_t experts = logits.columns(), each = options.rule.chosen;
  const std::vector<float> values = device.download(logits);
  std::vector<int32_t> all_chosen(batch.tokens * each), all_largest(batch.tokens * each);
  device.backend().read(choices.chosen, all_chosen.data());
  device.backend().read(choices.largest, all_largest.data());
  float margin = 0;
  for (const float logit : values) margin = std::max(margin, control.nearness * std::abs(logit));
  const ExpertChoice choice(options.rule, bias ? device.download(bias) : std::vector<float>());
  const ExpertChoice plain({.chosen = each}, {});
  for (int64_t row = 0; row < batch.tokens; ++row) {
    const std::span own = std::span(values).subspan(row * experts, experts);
    const std::span chosen = std::span(all_chosen).subspan(row * each, each);
    const std::span largest = std::span(all_largest).subspan(row * each, each);
    const std::array token{static_cast<int32_t>(options.layer), batch.coordinates[2 * row],
                           batch.coordinates[2 * row + 1]};
    if (control.replay != nullptr && control.replay->contains(token)) {
      const std::span<const int32_t> others = control.replay->at(token);
      const bool has_leant = choice.lean_to(others.first(each), margin, own, chosen);
      if (has_leant && control.near_ties != nullptr) ++*control.near_ties;
      plain.lean_to(others.last(each), margin, own, largest);
    }
    if (control.record == nullptr) continue;
    std::vector<int32_t>& noted = (*control.record)[token] = {chosen.begin(), chosen.end()};
    noted.insert(noted.end(), largest.begin(), largest.end());
  }
  choices = {device.upload(all_chosen, each), device.upload(all_largest, each)};
}

// `largest` is left out where nothing needs it.
Choices choose_for_tokens(const Pass& pass, const Tensor& logits, const RouterOptions& options,
                          bool has_losses) {
  const Tensor of_tokens = logits.slice_rows({0, pass.host_batch().tokens});
  const auto choose = [&](const RouterRule& rule, const Tensor& bias) {
    Tensor chosen = pass.device().empty(DType::Int32, of_tokens.rows(), rule.chosen);
    pass.run(kernel::ChooseExperts{of_tokens, rule, bias, chosen});
    return chosen;
  };
  const StepRouting* step = pass.options().routing;
  const bool is_controlled =
      step != nullptr && (step->control.record != nullptr || step->control.replay != nullptr);
  const Lease bias = options.bias != nullptr ? Lease(*options.bias, ParameterStore::Part::Weight) : Lease();
  Choices choices{choose(options.rule, *bias)};
  if (router::is_plain(options.rule, options.bias != nullptr)) {
    choices.largest = choices.chosen;
  } else if (has_losses || is_controlled) {
    choices.largest = choose({.chosen = options.rule.chosen}, {});
  }
  if (is_controlled) control_on_host(pass, logits, *bias, options, choices);
  return choices;
}

// Adds the layer's losses and counts to the step's totals. Returns the losses' gradient, or an absent tensor
// if their coefficients are 0.
Tensor take_losses(Pass& pass, const LayerLosses& losses, const kernel::WeighExperts& weighing,
                   const RouterOptions& options) {
  const double seed = pass.options().loss_seed;
  const RouterLosses factors{options.coefficients.balance * seed, options.coefficients.z * seed};
  const StepRouting* step = pass.options().routing;
  if (step == nullptr) return losses.evaluate(factors, pass.device().zeros(DType::Float64, 2));
  const int64_t experts = weighing.weights.columns();
  losses.count(weighing.chosen, step->copies.slice_rows(Range{0, experts}.shifted(options.layer * experts)));
  return losses.evaluate(factors, step->losses);
}

}  // namespace

// The router's own losses are taken in the backward pass, which runs once even where the forward pass is
// recomputed.
Routing route(Pass& pass, const Variable& logits, const RouterOptions& options) {
  Device& device = pass.device();
  const bool has_backward = pass.recording() && logits.gradient;
  const Choices choices = choose_for_tokens(pass, logits.value, options, has_backward);
  const kernel::WeighExperts weighing{
      .logits = logits.value,
      .rule = options.rule,
      .chosen = choices.chosen,
      .weights = device.empty_like(logits.value),
      .slopes = has_backward && options.rule.is_sigmoid ? device.empty_like(logits.value) : Tensor()};
  pass.run(weighing);
  const Tensor weights = device.cast(weighing.weights, pass.options().dtype);
  if (!has_backward) return {choices.chosen, {weights}};

  const auto backward =
      [&pass, options, weighing, logits_gradient = logits.gradient,
       losses = LayerLosses(pass, logits.value, options.rule, choices.largest)](const Tensor& gradient) {
        const Tensor& slopes = weighing.slopes ? weighing.slopes : weighing.weights;
        const Tensor products = pass.device().empty_like(slopes), out = pass.device().empty_like(gradient);
        const Tensor sums = pass.device().empty(DType::Float32, slopes.rows());
        pass.run(kernel::Multiply{.a = slopes, .b = gradient, .out = products});
        if (const Tensor of_losses = take_losses(pass, losses, weighing, options))
          pass.run(kernel::Add{.a = products, .b = of_losses, .out = products});
        pass.run(kernel::RowSquares{
            .in = weighing.weights, .sums = sums, .times = gradient, .scale = -weighing.coupling()});
        pass.run(kernel::ScaleRows{slopes, sums, out, products});
        logits_gradient.add(pass.device(), out);
      };
  return {choices.chosen, pass.result(weights, {logits.gradient}, {}, backward)};
}

}  // namespace braid::ops
