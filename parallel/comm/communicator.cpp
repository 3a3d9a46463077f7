#include "parallel/comm/communicator.h"

#include <algorithm>

#include "megatron_core/support/error.h"

namespace braid {

Communicator::Communicator(GroupSpec group, int world_rank)
    : group_(std::move(group)),
      rank_(static_cast<int>(std::ranges::find(group_.ranks, world_rank) - group_.ranks.begin())) {
  require(rank_ < size(), "rank {} is not a member of the {} group", world_rank, group_.name);
}

Transfer Communicator::start(const Call& call) {
  call.check_shapes(rank_, size());
  if (call.exchange == Exchange::Message) {
    require(group_.has_messages, "the {} group was not set up for messages", group_.name);
    require(Range{0, size()}.contains(call.peer) && call.peer != rank_, "rank {} of {} has no peer {}", rank_,
            size(), call.peer);
  }
  return start_checked(call);
}

}  // namespace braid
