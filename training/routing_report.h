// What a step's metrics say of a mixture's routers.
#pragma once

#include <optional>

#include "megatron_core/autograd/router_losses.h"
#include "parallel/rank_context.h"

namespace braid {

struct RoutingReport {
  RouterLosses losses;  // means over the layers, before their coefficients
  // The fewest and the most tokens that an expert of any layer took, as multiples of an even share.
  double least_load = 0;
  double most_load = 0;
};

// Sums every rank's totals. Absent if the backward pass reached no router.
std::optional<RoutingReport> report_routing(const RoutingTotals& totals, int64_t experts,
                                            double scored_tokens, const RankContext& context);

}  // namespace braid
