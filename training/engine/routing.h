// What a step makes of its routers' totals: metrics, and the update of their biases.
#pragma once

#include "distopt/optimizer.h"
#include "megatron_core/autograd/routing/route.h"
#include "models/settings/model_shape.h"
#include "training/objectives/objective.h"

namespace braid {

class StepRouters {
 public:
  StepRouters(const ModelShape& shape, const RoutingControl& control, Device& device);

  // For the step's passes. Null in a dense model.
  StepRouting* routing() { return experts_ > 0 ? &routing_ : nullptr; }
  // Sums the totals over the ranks, and sets the direction of each trainable router bias's update: 1 for an
  // expert that took more than an even share, and -1 for less. Only such a bias makes the host wait.
  void balance(Module& model, Optimizer& optimizer, const RankContext& context);
  // The routers' losses, as means over the layers before their coefficients; and the fewest and the most
  // tokens that an expert took, as multiples of an even share. Empty if the backward pass reached no router.
  Measures measures(double scored_tokens);
  // [layers, experts]: the tokens that each expert has taken on all ranks. Call this after `balance`.
  std::span<const double> copies() {
    return experts_ > 0 ? totals().first(routing_.copies.size()) : std::span<const double>();
  }

 private:
  // The host's copy of `totals_`, which the first call waits for.
  std::span<const double> totals();

  Device& device_;
  int64_t experts_;
  Tensor totals_;  // the copies, and then the two losses
  std::vector<double> on_host_;
  StepRouting routing_;
};

// Refuses a layer in which one expert rank has trainable experts and another has none, since those ranks
// would disagree on whether the layer has a backward pass.
void require_like_experts(Module& model, const RankContext& context);

}  // namespace braid
