// The distributed optimizer. Each data rank keeps the masters and moments of an equal shard of every bucket,
// and updates only that shard (ZeRO-1). Under FSDP a rank also keeps only its shard of the gradients
// (ZeRO-2), and of the weights (ZeRO-3).
#pragma once

#include "distopt/optimizer.h"
#include "distopt/unit_sharding.h"

namespace braid {

// The gradient plan makes this optimizer the owner of the layernorm and tied-embedding all-reduces too. The
// optimizer runs them on its shards.
class DistributedOptimizer final : public Optimizer {
 public:
  explicit DistributedOptimizer(const OptimizerSetup& setup);

  void with_weights_at_hand(int64_t spare_bytes, const std::function<void()>& body) override;

 private:
  void weights_changed() override;
  void start_gathering() override;

  std::optional<UnitSharding> units_;
};

}  // namespace braid
