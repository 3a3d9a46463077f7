#include "training/checkpoint/replicas.h"

#include <map>

#include "megatron_core/support/hash.h"
#include "parallel/comm/host_messages.h"

namespace braid::checkpoint {

void require_equal_replicas(const std::vector<HeldWeight>& weights, const RankContext& context) {
  std::map<const Parameter*, uint64_t> hashes;
  const auto hash_of = [&](const HeldWeight& weight) {
    if (!hashes.contains(weight.parameter)) {
      std::string bytes(weight.values.bytes(), '\0');
      context.device.backend().read(weight.values, bytes.data());
      hashes[weight.parameter] = Hash{}.then(bytes).bits;
    }
    return hashes[weight.parameter];
  };
  const auto compare = [&](Communicator& group, auto is_replicated) {
    if (group.size() == 1) return;
    std::vector<const Parameter*> compared;
    std::vector<uint64_t> own{static_cast<uint64_t>(context.groups.world().rank())};
    for (const HeldWeight& weight : weights) {
      if (!is_replicated(weight)) continue;
      compared.push_back(weight.parameter);
      own.push_back(hash_of(weight));
    }
    const std::vector<uint64_t> all = gather_numbers(group, context.device, own);
    for (size_t i = 0; i < all.size(); ++i) {
      const size_t place = i % own.size();
      if (place == 0 || all[i] == all[place]) continue;
      fail(
          "the replicas of {} differ between ranks {} and {} of one {} group, so no checkpoint is written. "
          "That is a fault of the hardware or of braid",
          compared[place - 1]->name(), all.front(), all[i - place], group.group().name);
    }
  };
  const RankGroups& groups = context.groups;
  for (const Axis axis : {Axis::ExpertReplica, Axis::Replica, Axis::ExpertShard, Axis::Shard,
                          Axis::ExpertTensor, Axis::Tensor}) {
    compare(groups.along(axis), [&](const HeldWeight& weight) {
      const Placement placement = placement_of(weight.parameter->spec());
      return placement.replicated_over()
          .without(weight.is_shard ? placement.sharded_over : Axes())
          .contains(axis);
    });
  }
  compare(groups.embedding(),
          [](const HeldWeight& weight) { return !weight.parameter->spec().tie_group.empty(); });
}

}  // namespace braid::checkpoint
