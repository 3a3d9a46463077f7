#include "parallel/gradient_plan.h"

#include <algorithm>

namespace braid {

using config::OnResume;

GradientPlan make_gradient_plan(const Parameters& parameters, const RankGroups& groups,
                                const GradientPlanOptions& options, bool distributed_optimizer) {
  using Kind = Reduction::Kind;
  using Owner = Reduction::Owner;
  // The distributed optimizer takes over the model-parallel sums, and runs them on its shards alone.
  const Owner model_parallel = distributed_optimizer ? Owner::DistOpt : Owner::Model;
  // The gradient is a mean either way: the options only choose how much of its division precedes the sum.
  // Exact sums are never scaled. The loss seed then leaves out the number of ranks, so the sum is the mean.
  const auto averaged_ranks = static_cast<float>(groups.is_exact() ? 1 : groups.along(kTokenAxes).size());
  const float predivide =
      options.divides_before_sum || groups.is_exact() ? averaged_ranks : options.predivide_factor;

  GradientPlan plan;
  const auto add = [&](Parameter* parameter, const Reduction& wanted) {
    const auto found = std::ranges::find_if(plan, [&](const Reduction& entry) {
      return entry.kind == wanted.kind && entry.over == wanted.over && entry.sparse == wanted.sparse;
    });
    (found != plan.end() ? *found : plan.emplace_back(wanted)).parameters.push_back(parameter);
  };
  for (Parameter* parameter : parameters) {
    const ParameterSpec& spec = parameter->spec();
    if (!spec.trainable) continue;
    const Placement placement = placement_of(spec);
    if (!placement.partial_over.empty())
      add(parameter, {Kind::Partial, groups.grid().simplified(placement.partial_over), model_parallel});
    if (!spec.tie_group.empty()) add(parameter, {Kind::Tied, Axis::Pipeline, model_parallel});
    add(parameter, {.kind = Kind::Mean,
                    .over = groups.grid().simplified(placement.sharded_over),
                    .owner = Owner::DistOpt,
                    .prescale = 1 / predivide,
                    .postscale = predivide / averaged_ranks,
                    .sparse = options.sparse && spec.sparse});
    if (groups.grid().size(placement.copied_over) > 1)
      add(parameter, {Kind::Copies, groups.grid().simplified(placement.copied_over), Owner::DistOpt});
  }
  std::ranges::stable_sort(plan, {},
                           [](const Reduction& entry) { return std::pair(entry.kind, entry.sparse); });
  return plan;
}

bool Reduction::covers(const Parameter* parameter) const {
  return std::ranges::count(parameters, parameter) > 0;
}

Communicator& Reduction::communicator(const RankGroups& groups) const {
  return kind == Kind::Tied ? groups.embedding() : groups.along(over);
}

void GradientPlanOptions::declare(const config::Section& model, const config::Reason& why_dense,
                                  const config::Condition& is_exact) {
  constexpr const char* kWhyUndivided = "exact mode divides before the backward pass";
  model
      .key("gradient_predivide_factor", predivide_factor,
           "Divide gradients by this factor before their data-parallel sum, and make up for it after.")
      .on_resume(OnResume::Free)
      .unused_if(is_exact, kWhyUndivided)
      .unused_if([this] { return divides_before_sum; }, "prescale_gradients divides fully")
      .at_least(1e-6)
      .below(1e6);
  model
      .key("prescale_gradients", divides_before_sum,
           "Divide gradients by the number of data ranks before their sum, not after.")
      .on_resume(OnResume::Free)
      .unused_if(is_exact, kWhyUndivided);
  model
      .key("sparse_gradients", sparse,
           "Send only the touched rows of the input embedding's gradient, if it is not tied to the output.")
      .on_resume(OnResume::Free)
      .unused_when(why_dense);
}

}  // namespace braid
