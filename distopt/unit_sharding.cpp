#include "distopt/unit_sharding.h"

#include <algorithm>

namespace braid {

UnitSharding::UnitSharding(Module& model, ParameterBuffers& buffers, GradientReducer& reducer,
                           const RankContext& context)
    : reducer_(reducer), context_(context) {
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
    const BucketLayout& layout = bucket->layout;
    if (bucket->weights || (direction == Unit::Direction::Backward && !layout.traits().read_in_backward))
      continue;
    bucket->weights = context_.device.empty(layout.dtype(), layout.size, 1, Purpose::InUse);
    bucket->gathering = layout.shard_group->all_gather(bucket->owned_weights, bucket->weights);
  }
}

void UnitSharding::end(const Unit& unit) {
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
