// ZeRO-1: each data rank keeps the masters and moments of an equal shard of every bucket, and updates that
// alone.
#pragma once

#include "distopt/optimizer.h"

namespace braid {

// The gradient plan also gives it the layernorm and tied-embedding all-reduces, which it runs on the shards.
class DistributedOptimizer final : public Optimizer {
 public:
  explicit DistributedOptimizer(const OptimizerSetup& setup)
      : Optimizer(setup, {setup.context.groups.data().rank(), setup.context.groups.data().size()}) {}

 private:
  Transfer sum_over_data_ranks(const Tensor& whole, const Tensor& owned) override {
    return data_group().reduce_scatter(whole, owned);
  }
  Transfer gather(const Tensor& owned, const Tensor& whole) override {
    return data_group().all_gather(owned, whole);
  }
};

}  // namespace braid
