#include "distopt/distributed_optimizer.h"

namespace braid {

DistributedOptimizer::DistributedOptimizer(const OptimizerSetup& setup) : Optimizer(setup) {
  if (config_.fsdp) units_.emplace(setup.model, buffers_, reducer_, context_);
}

void DistributedOptimizer::with_weights_at_hand(int64_t spare_bytes, const std::function<void()>& body) {
  await_weights();
  units_ ? units_->with_all_gathered(spare_bytes, body) : body();
}

// A bucket that shards its weights is never marked stale, since it is gathered anew for each use anyway.
void DistributedOptimizer::weights_changed() {
  for (Bucket& bucket : buffers_.buckets())
    bucket.is_stale = bucket.shards(Sharding::State) && !bucket.shards(Sharding::Weights);
}

// Buckets of vectors are gathered first: a forward pass needs them from its start, and the matrices in order.
void DistributedOptimizer::start_gathering() {
  for (const bool vectors : {true, false}) {
    for (Bucket& bucket : buffers_.buckets()) {
      if (!bucket.is_stale || bucket.layout.traits().is_vector != vectors) continue;
      bucket.gathering = bucket.layout.shard_group->all_gather(bucket.owned_weights, bucket.weights);
      bucket.is_stale = false;
    }
  }
}

}  // namespace braid
