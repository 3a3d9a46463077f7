#include "training/engine/routing.h"

#include <algorithm>
#include <numeric>

#include "megatron_core/support/error.h"
#include "parallel/comm/host_messages.h"
#include "parallel/experts/experts.h"

namespace braid {
namespace {

double mean_of(std::span<const double> copies) {
  return std::accumulate(copies.begin(), copies.end(), 0.0) / static_cast<double>(copies.size());
}

void sum_over_ranks(StepRouting& routing, const RankContext& context) {
  std::vector<double>& numbers = routing.copies;
  numbers.insert(numbers.end(), {routing.losses.balance, routing.losses.z});
  if (context.groups.tensor().rank() != 0) std::ranges::fill(numbers, 0);  // tensor ranks route alike
  sum_numbers(context.groups.world(), context.device, numbers.data(), std::ssize(numbers));
  routing.losses = {numbers.end()[-2], numbers.back()};
  numbers.resize(numbers.size() - 2);
}

}  // namespace

void StepRouters::balance(Module& model, Optimizer& optimizer, const RankContext& context) {
  if (experts_ == 0) return;
  sum_over_ranks(routing_, context);
  for (const auto& [slot, router] : model.slots_of<Router>()) {
    const ops::RouterOptions& options = router->options();
    if (!is_trainable(options.bias)) continue;
    const std::span<const double> copies =
        std::span(routing_.copies).subspan(options.layer * experts_, experts_);
    std::vector<float> signs(experts_);
    std::ranges::transform(copies, signs.begin(), [even = mean_of(copies)](double count) {
      return count > even ? 1.F : count < even ? -1.F : 0.F;
    });
    optimizer.set_signs(*options.bias, signs);
  }
}

Measures StepRouters::measures(double scored_tokens) const {
  std::vector<double> loads;
  for (size_t first = 0; first < routing_.copies.size(); first += experts_) {
    const std::span<const double> copies = std::span(routing_.copies).subspan(first, experts_);
    const double even = mean_of(copies);
    if (even == 0) continue;
    for (const double count : copies) loads.push_back(count / even);
  }
  if (loads.empty()) return {};
  const double terms = scored_tokens * static_cast<double>(loads.size()) / static_cast<double>(experts_);
  const auto [least, most] = std::ranges::minmax(loads);
  return {{"balance_loss", routing_.losses.balance / terms},
          {"router_z_loss", routing_.losses.z / terms},
          {"least_expert_load", least},
          {"most_expert_load", most}};
}

void require_like_experts(Module& model, const RankContext& context) {
  if (context.groups.expert().size() == 1) return;
  std::vector<uint64_t> own;
  for (const auto& [slot, experts] : model.slots_of<Experts>()) {
    uint64_t& trained = own.emplace_back();
    for (const Parameter* parameter : experts->parameters())
      trained += is_trainable(parameter) && parameter->spec().is_of_expert ? 1 : 0;
  }
  const std::vector<uint64_t> all = gather_numbers(context.groups.expert(), context.device, own);
  for (size_t i = 0; i < all.size(); ++i) {
    if ((all[i] > 0) != (all[i % own.size()] > 0))
      refuse(
          "a layer trains the experts of some expert ranks and none of another's; tune all of a layer's "
          "experts, or set model.expert_model_parallel_size=1");
  }
}

}  // namespace braid
