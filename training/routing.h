// What a step makes of its routers' totals: metrics, and the update of their biases.
#pragma once

#include <optional>

#include "distopt/optimizer.h"
#include "megatron_core/autograd/routing/route.h"
#include "parallel/rank_context.h"

namespace braid {

struct RoutingReport {
  RouterLosses losses;  // means over the layers, before their coefficients
  // The fewest and the most tokens that an expert of any layer took, as multiples of an even share.
  double least_load = 0;
  double most_load = 0;
  int64_t near_ties = 0;  // as in StepRouting
};

// Leaves on every rank the totals of the whole step.
void sum_over_ranks(StepRouting& routing, const RankContext& context);
// Sets the direction of each trainable router bias's update: 1 for an expert that took more than an even
// share, and -1 for less.
void balance_biases(const StepRouting& whole, int64_t experts, Module& model, Optimizer& optimizer);
// Absent if the backward pass reached no router.
std::optional<RoutingReport> report_routing(const StepRouting& whole, int64_t experts, double scored_tokens);
// Refuses a layer in which one expert rank has trainable experts and another has none, since those ranks
// would disagree on whether the layer has a backward pass.
void require_like_experts(Module& model, const RankContext& context);

}  // namespace braid
