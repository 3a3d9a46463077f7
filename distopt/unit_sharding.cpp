#include "distopt/unit_sharding.h"

#include <algorithm>

#include "parallel/comm/host_messages.h"

namespace braid {

UnitSharding::UnitSharding(Module& model, ParameterBuffers& buffers, GradientReducer& reducer,
                           const RankContext& context)
    : all_(buffers.buckets()), reducer_(reducer), context_(context) {
  for (const auto& [slot, unit] : model.slots_of<Unit>()) {
    unit->attach(*this);
    Buckets& buckets = buckets_[unit];
    const auto add = [&](const Parameter* parameter, Sharding level, std::vector<Bucket*>& list) {
      Bucket* bucket = &buffers.bucket_of(*parameter);
      if (bucket->shards(level) && std::ranges::count(list, bucket) == 0) list.push_back(bucket);
    };
    for (const Parameter* parameter : unit->borrowed()) add(parameter, Sharding::Weights, buckets.gathered);
    for (const Parameter* parameter : unit->parameters()) {
      add(parameter, Sharding::Weights, buckets.gathered);
      if (is_trainable(parameter)) add(parameter, Sharding::Gradients, buckets.reduced);
    }
  }
}

void UnitSharding::begin(const Unit& unit, Unit::Direction direction) {
  fetch(unit, direction);
  if (const Unit* next = unit.after(direction)) fetch(*next, direction);
}

void UnitSharding::fetch(const Unit& unit, Unit::Direction direction) {
  for (Bucket* bucket : buckets_.at(&unit).gathered) {
    if (direction == Unit::Direction::Forward || bucket->layout.traits().read_in_backward) gather(*bucket);
  }
}

void UnitSharding::gather(Bucket& bucket) {
  if (bucket.weights) return;
  const BucketLayout& layout = bucket.layout;
  bucket.weights = context_.device.empty(layout.dtype(), layout.size, 1, Purpose::InUse);
  bucket.gathering = layout.shard_group->all_gather(bucket.owned_weights, bucket.weights);
}

void UnitSharding::with_all_gathered(int64_t spare_bytes, const std::function<void()>& body) {
  std::vector<Bucket*> sharded;
  for (Bucket& bucket : all_) {
    if (!bucket.shards(Sharding::Weights)) continue;
    sharded.push_back(&bucket);
    spare_bytes -= bucket.layout.size * size_of(bucket.layout.dtype());
  }
  if (any_rank(context_.groups.world(), context_.device, {spare_bytes < 0})[0]) return body();
  for (Bucket* bucket : sharded) {
    gather(*bucket);
    bucket->gathering.wait();
  }
  keeps_gathered_ = true;
  body();
  keeps_gathered_ = false;
  for (Bucket* bucket : sharded) bucket->weights = {};
}

void UnitSharding::end(const Unit& unit) {
  if (keeps_gathered_) return;
  for (Bucket* bucket : buckets_.at(&unit).gathered) {
    bucket->gathering.wait();
    bucket->weights = {};
  }
  reducer_.await_sent();
}

void UnitSharding::gradients_added(const Unit& unit) {
  reducer_.await_sent();
  for (Bucket* bucket : buckets_.at(&unit).reduced) reducer_.send(*bucket);
}

}  // namespace braid
