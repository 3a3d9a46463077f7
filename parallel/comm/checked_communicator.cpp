#include "parallel/comm/checked_communicator.h"

#include <algorithm>
#include <array>

#include "megatron_core/support/error.h"

namespace braid {

std::string describe_transfer(Exchange exchange, DType dtype, int64_t elements) {
  constexpr std::array kNames{"an all-reduce", "a reduce-scatter", "an all-gather", "a message"};
  return fmt::format("{} of {} {} values", kNames[static_cast<size_t>(exchange)], elements, name_of(dtype));
}

CheckedCommunicator::CheckedCommunicator(const std::string& name, const std::vector<int>& members, int own)
    : rank_(static_cast<int>(std::ranges::find(members, own) - members.begin())),
      size_(static_cast<int>(members.size())) {
  require(rank_ < size_, "rank {} is not a member of the {} group", own, name);
}

Transfer CheckedCommunicator::reduce_scatter(const Tensor& whole, const Tensor& part) {
  check_share(whole, part);
  return checked({Exchange::ReduceScatter, whole, part});
}

Transfer CheckedCommunicator::all_gather(const Tensor& part, const Tensor& whole) {
  check_share(whole, part);
  return checked({Exchange::AllGather, part, whole});
}

Transfer CheckedCommunicator::checked(const Call& call) {
  require(call.in.contiguous() && call.out.contiguous(), "only contiguous tensors can be transferred");
  require(call.exchange != Exchange::Message || (Range{0, size_}.contains(call.peer) && call.peer != rank_),
          "rank {} of {} has no peer {}", rank_, size_, call.peer);
  return start(call);
}

void CheckedCommunicator::check_share(const Tensor& whole, const Tensor& part) const {
  if (whole.dtype() == part.dtype() && whole.size() == part.size() * size_) return;
  defect("{} is not one of {} equal parts of {}", part.describe(), size_, whole.describe());
}

}  // namespace braid
