// Every data rank keeps all masters and moments, and makes the same update.
#pragma once

#include "distopt/optimizer.h"

namespace braid {

class ReplicatedOptimizer final : public Optimizer {
 public:
  explicit ReplicatedOptimizer(const OptimizerSetup& setup)
      : Optimizer(setup, Share{}), device_(setup.context.device) {}

 private:
  Transfer sum_over_data_ranks(const Tensor& whole, const Tensor& /*owned*/) override {
    return data_group().all_reduce(whole);
  }
  Transfer gather(const Tensor& owned, const Tensor& whole) override {
    if (owned.address() != whole.address()) device_.run(op::Copy{.in = owned, .out = whole});
    return Transfer(nullptr);
  }

  Device& device_;
};

}  // namespace braid
