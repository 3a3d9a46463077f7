#include "training/checkpoint/replicas.h"

#include <map>

#include "megatron_core/tensor/random.h"
#include "parallel/gather_numbers.h"

namespace braid::checkpoint {

void require_equal_replicas(const Parameters& parameters, const RankContext& context) {
  std::map<const Parameter*, uint64_t> hashes;
  const auto hash_of = [&](const Parameter* parameter) {
    if (!hashes.contains(parameter)) {
      const Lease weight(*parameter, ParameterStore::Part::Weight);
      std::string bytes(weight->bytes(), '\0');
      context.device.backend().read(*weight, bytes.data());
      hashes[parameter] = RandomKey{}.derive(bytes).bits;
    }
    return hashes[parameter];
  };
  const auto compare = [&](Communicator& group, const char* name, auto is_replicated) {
    if (group.size() == 1) return;
    Parameters compared;
    std::vector<uint64_t> own{static_cast<uint64_t>(context.groups.world().rank())};
    for (Parameter* parameter : parameters) {
      if (!is_trainable(parameter) || !is_replicated(parameter->spec())) continue;
      compared.push_back(parameter);
      own.push_back(hash_of(parameter));
    }
    const std::vector<uint64_t> all = gather_numbers(group, context.device, own);
    for (size_t i = 0; i < all.size(); ++i) {
      const size_t place = i % own.size();
      if (place == 0 || all[i] == all[place]) continue;
      fail(
          "the replicas of {} differ between ranks {} and {} of one {} group, so no checkpoint is written. "
          "That is a "
          "fault of the hardware or of braid",
          compared[place - 1]->name(), all.front(), all[i - place], name);
    }
  };
  const RankGroups& groups = context.groups;
  compare(groups.data(), "data", [](const ParameterSpec& /*spec*/) { return true; });
  compare(groups.tensor(), "tensor", [](const ParameterSpec& spec) { return spec.split == Split::None; });
  compare(groups.embedding(), "embedding", [](const ParameterSpec& spec) { return !spec.tie_group.empty(); });
}

}  // namespace braid::checkpoint
