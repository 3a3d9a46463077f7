#include "models/finalize_gradients.h"

#include <deque>

namespace braid {

void finalize_model_gradients(const GradientPlan& plan, const RankContext& context) {
  for (const Reduction& reduction : plan) {
    if (reduction.owner != Reduction::Owner::Model) continue;
    std::deque<Lease> gradients;
    std::vector<Transfer> transfers;
    for (const Parameter* parameter : reduction.parameters) {
      const Tensor& gradient = *gradients.emplace_back(*parameter, ParameterStore::Part::Gradient);
      context.device.scale(gradient, reduction.prescale);
      transfers.push_back(reduction.communicator(context.groups).all_reduce(gradient));
    }
    for (Transfer& transfer : transfers) transfer.wait();
    for (const Lease& gradient : gradients) context.device.scale(*gradient, reduction.postscale);
  }
}

}  // namespace braid
