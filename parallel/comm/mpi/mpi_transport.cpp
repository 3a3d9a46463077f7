#include "parallel/comm/mpi/mpi_transport.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "megatron_core/backend/cpu/host_sum.h"

namespace braid::mpi {
namespace {

using Round = std::optional<std::vector<Wire>>;

constexpr int64_t kRoundElements = int64_t{1} << 20;
constexpr int64_t kLeastSlice = 4096;

struct Group {
  std::string name;
  std::vector<int> members;
  int rank;
  std::vector<std::byte> terms;  // what the other ranks send for one round's sum
};

// One collective, as rounds of messages. Each rank owns an equal part of the whole tensor. Slice by slice, a
// rank sums the ranks' terms of its part (reduce-scatter), or sends its part to all (all-gather), or does
// both in turn (all-reduce).
class Collective {
 public:
  struct Phases {
    bool sums = false;
    bool spreads = false;
  };

  Collective(Group& group, const Call& call, Phases phases)
      : group_(group),
        phases_(phases),
        dtype_(call.dtype()),
        elements_(call.elements()),
        in_(call.in.address()),
        out_(call.out.address()),
        slice_(std::max(kLeastSlice, kRoundElements / size())) {}

  Round operator()() {
    if (std::exchange(awaits_terms_, false)) {
      sum_terms();
      if (phases_.spreads) return spread();
    }
    if (++round_ * slice_ >= ceil_div(elements_, size())) return std::nullopt;
    if (phases_.sums) return ask_for_terms();
    const Range own = slice_of(group_.rank);
    std::memmove(in_whole(out_, own), in_part(in_, own), bytes_in(own));
    return spread();
  }

 private:
  int size() const { return static_cast<int>(group_.members.size()); }
  int64_t bytes_in(Range elements) const { return elements.size() * size_of(dtype_); }
  Range slice_of(int rank) const {
    const Range part = even_part(elements_, size(), rank);
    return block_at(std::min(part.begin + round_ * slice_, part.end), slice_, part.end);
  }
  std::byte* in_whole(std::byte* whole, Range slice) const { return whole + slice.begin * size_of(dtype_); }
  std::byte* in_part(std::byte* part, Range slice) const {
    return in_whole(part, slice.shifted(-even_part(elements_, size(), group_.rank).begin));
  }
  std::byte* term_from(int rank) const { return group_.terms.data() + rank * slice_ * size_of(dtype_); }

  // Each rank starts with the rank after it, so that the ranks do not all call on one peer at once.
  template <class Wires>
  Round with_each_other(Wires wires_for) const {
    std::vector<Wire> wires;
    for (int step = 1; step < size(); ++step) {
      const int other = (group_.rank + step) % size();
      for (const Wire& wire : wires_for(other, group_.members[other])) {
        if (wire.bytes > 0) wires.push_back(wire);
      }
    }
    return wires;
  }

  Round ask_for_terms() {
    awaits_terms_ = true;
    if (size() > 1) group_.terms.resize(size() * slice_ * size_of(dtype_));
    return with_each_other([&](int other, int peer) {
      return std::array{
          Wire{Wire::Kind::Receive, peer, term_from(other), bytes_in(slice_of(group_.rank))},
          Wire{Wire::Kind::Send, peer, in_whole(in_, slice_of(other)), bytes_in(slice_of(other))}};
    });
  }

  void sum_terms() const {
    const Range own = slice_of(group_.rank);
    std::vector<const std::byte*> terms(size());
    for (int rank = 0; rank < size(); ++rank)
      terms[rank] = rank == group_.rank ? in_whole(in_, own) : term_from(rank);
    std::byte* sum = phases_.spreads ? in_whole(out_, own) : in_part(out_, own);
    if (size() > 1 || sum != terms.front()) sum_on_host(dtype_, terms, own.size(), sum);
  }

  Round spread() const {
    const Range own = slice_of(group_.rank);
    return with_each_other([&](int other, int peer) {
      return std::array{
          Wire{Wire::Kind::Receive, peer, in_whole(out_, slice_of(other)), bytes_in(slice_of(other))},
          Wire{Wire::Kind::Send, peer, in_whole(out_, own), bytes_in(own)}};
    });
  }

  Group& group_;
  Phases phases_;
  DType dtype_;
  int64_t elements_;
  // The collective holds addresses, not tensors: the link's thread may be the last to hold the collective,
  // and a memory pool may be used by one thread only.
  std::byte* in_;
  std::byte* out_;
  int64_t slice_;
  int64_t round_ = -1;
  bool awaits_terms_ = false;
};

// An all-to-all is one round. The link's thread copies the rank's own part, since the caller has other work.
std::function<Round()> all_to_all_round(const Group& group, const Call& call) {
  std::vector<Wire> wires;
  const auto size = static_cast<int>(group.members.size());
  for (int step = 1; step < size; ++step) {
    const int other = (group.rank + step) % size;
    for (const auto& [kind, part] :
         {std::pair{Wire::Kind::Receive, call.part_from(other)}, {Wire::Kind::Send, call.part_for(other)}}) {
      if (part.size() > 0) wires.push_back({kind, group.members[other], part.address(), part.bytes()});
    }
  }
  const Tensor own = call.part_for(group.rank);
  return [round = Round(std::move(wires)), from = own.address(), to = call.part_from(group.rank).address(),
          bytes = own.bytes()]() mutable {
    if (round) std::copy_n(from, bytes, to);
    return std::exchange(round, std::nullopt);
  };
}

class MpiTransfer final : public Transfer::State {
 public:
  MpiTransfer(Link& link, Call call, Work work)
      : link_(link), call_(std::move(call)), running_(link.start(std::move(work))) {}
  ~MpiTransfer() override { link_.abandon(*running_); }

  void wait() override { link_.wait(*running_, Link::Patience::Deadline); }

 private:
  Link& link_;
  Call call_;
  std::shared_ptr<Link::Running> running_;
};

class MpiCommunicator final : public Communicator {
 public:
  // The communicator uses `tag` for messages, and the next tag for collectives.
  MpiCommunicator(Link& link, const GroupSpec& group, int tag)
      : Communicator(group, link.rank()), link_(link), group_{group.name, group.ranks, rank()}, tag_(tag) {}

 private:
  Transfer start_checked(const Call& call) override {
    Work work;
    const auto collective = [&](Collective::Phases phases) {
      return Work{.tag = tag_ + 1, .queues = true, .next_round = Collective(group_, call, phases)};
    };
    switch (call.exchange) {
      case Exchange::AllReduce: work = collective({.sums = true, .spreads = true}); break;
      case Exchange::ReduceScatter: work = collective({.sums = true}); break;
      case Exchange::AllGather: work = collective({.spreads = true}); break;
      case Exchange::AllToAll:
        work = {.tag = tag_ + 1, .queues = true, .next_round = all_to_all_round(group_, call)};
        break;
      case Exchange::Message:
        const Tensor& message = call.in ? call.in : call.out;
        work = one_round(tag_, {{call.in ? Wire::Kind::UnbufferedSend : Wire::Kind::Receive,
                                 group_.members[call.peer], message.address(), message.bytes()}});
    }
    work.describe = [this, exchange = call.exchange, dtype = call.dtype(), elements = call.elements()] {
      return fmt::format("{} in the {} group", describe_transfer(exchange, dtype, elements), group_.name);
    };
    return Transfer(std::make_unique<MpiTransfer>(link_, call, std::move(work)));
  }

  Link& link_;
  Group group_;
  int tag_;
};

class MpiTransport final : public Transport {
 public:
  MpiTransport(Link& link, int first_tag)
      : Transport(link.rank(), link.size()), link_(link), next_tag_(first_tag) {}

  std::unique_ptr<Communicator> join(const GroupSpec& group) override {
    return std::make_unique<MpiCommunicator>(link_, group, std::exchange(next_tag_, next_tag_ + 2));
  }

 private:
  Link& link_;
  int next_tag_;
};

}  // namespace

std::unique_ptr<Transport> make_transport(Link& link, int first_tag) {
  return std::make_unique<MpiTransport>(link, first_tag);
}

}  // namespace braid::mpi
