// The operation that chooses experts for tokens, and what a training step tells its routers and hears from
// them.
#pragma once

#include <array>
#include <map>
#include <vector>

#include "megatron_core/autograd/pass.h"

namespace braid {

// By layer, sample and place: a token's experts, and then those of its largest logits.
using RouterChoices = std::map<std::array<int32_t, 3>, std::vector<int32_t>>;

// How `verify` steps into the routing. Each router then waits for the device.
struct RoutingControl {
  RouterChoices* record = nullptr;
  // Another run's choices, which a router follows where its own is a near tie: where they would win with
  // logits that are off by `nearness` times the micro-batch's largest.
  const RouterChoices* replay = nullptr;
  float nearness = 0;
  int64_t* near_ties = nullptr;  // counts the choices that `replay` has changed
};

struct StepRouting {
  RoutingControl control;
  // What this rank's routers have done, in fp64. Sums of these numbers are exact in any order.
  Tensor losses;  // over all layers, as in kernel::RouterLossTerms
  Tensor copies;  // [layers * experts]: the tokens that each expert has taken
};

namespace ops {

struct RouterOptions {
  int64_t layer = 0;
  RouterRule rule;
  RouterLosses coefficients;
  const Parameter* bias = nullptr;  // as in kernel::ChooseExperts
};

struct Routing {
  Tensor chosen;     // int32 [tokens, experts for each]; padding takes no expert
  Variable weights;  // [rows, experts], of which only the chosen ones count
};

// `logits` is fp32, and has all rows of the pass's micro-batch.
Routing route(Pass& pass, const Variable& logits, const RouterOptions& options);

}  // namespace ops
}  // namespace braid
