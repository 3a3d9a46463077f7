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

}  // namespace

StepRouters::StepRouters(const ModelShape& shape, const RoutingControl& control, Device& device)
    : device_(device), experts_(shape.experts), routing_{.control = control} {
  if (experts_ == 0) return;
  const int64_t copies = shape.layers * experts_;
  totals_ = device.zeros(DType::Float64, copies + 2);
  routing_.copies = totals_.slice_rows({0, copies});
  routing_.losses = totals_.slice_rows({copies, copies + 2});
}

std::span<const double> StepRouters::totals() {
  if (on_host_.empty()) {
    on_host_.resize(totals_.size());
    device_.backend().read(totals_, on_host_.data());
  }
  return on_host_;
}

void StepRouters::balance(Module& model, Optimizer& optimizer, const RankContext& context) {
  if (experts_ == 0) return;
  if (context.groups.tensor().rank() != 0) device_.run(kernel::Fill{.out = totals_});  // those route alike
  context.groups.world().all_reduce(totals_).wait();
  for (const auto& [slot, router] : model.slots_of<Router>()) {
    const ops::RouterOptions& options = router->options();
    if (!is_trainable(options.bias)) continue;
    const std::span<const double> copies = totals().subspan(options.layer * experts_, experts_);
    std::vector<float> signs(experts_);
    std::ranges::transform(copies, signs.begin(), [even = mean_of(copies)](double count) {
      return count > even ? 1.F : count < even ? -1.F : 0.F;
    });
    optimizer.set_signs(*options.bias, signs);
  }
}

Measures StepRouters::measures(double scored_tokens) {
  if (experts_ == 0) return {};
  const std::span<const double> losses = totals().last(2);
  std::vector<double> loads;
  for (int64_t first = 0; first < routing_.copies.size(); first += experts_) {
    const std::span<const double> copies = totals().subspan(first, experts_);
    const double even = mean_of(copies);
    if (even == 0) continue;
    for (const double count : copies) loads.push_back(count / even);
  }
  if (loads.empty()) return {};
  const double terms = scored_tokens * static_cast<double>(loads.size()) / static_cast<double>(experts_);
  const auto [least, most] = std::ranges::minmax(loads);
  return {{"balance_loss", losses[0] / terms},
          {"router_z_loss", losses[1] / terms},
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
