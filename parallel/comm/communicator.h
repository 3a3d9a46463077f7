// How a group of ranks talks: collectives and point-to-point messages, all on contiguous tensors.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "megatron_core/support/pinned.h"
#include "parallel/comm/exchange.h"

namespace braid {

// A transfer under way. The transfer keeps its tensors alive; until `wait` returns, nobody may write
// its inputs or touch its outputs. Destroying an unfinished transfer abandons it, which only a failing
// rank may do.
class [[nodiscard]] Transfer {
 public:
  class State : Pinned {
   public:
    virtual ~State() = default;
    virtual void wait() = 0;
  };

  explicit Transfer(std::unique_ptr<State> state) : state_(std::move(state)) {}

  void wait() {
    if (state_) state_->wait();
    state_.reset();
  }

 private:
  std::unique_ptr<State> state_;
};

struct GroupSpec {
  std::string name;
  std::vector<int> ranks;    // world ranks; a rank's place in this list is its rank in the group
  bool has_messages = true;  // a group with collectives alone needs fewer of NCCL's communicators
  // For either of these, NCCL connects every pair of ranks at once, instead of during a step.
  bool sums_16_bit_values = false;
  bool has_all_to_all = false;
};

// All ranks of a group start its collectives in the same order, and the messages from one rank to another are
// matched in order. Sums are formed in fp32 and in rank order, except that NCCL picks its own order for fp32
// tensors, and that fp64 tensors are summed in fp64. Every rank gets the same bits.
class Communicator : Pinned {
 public:
  Communicator(GroupSpec group, int world_rank);
  virtual ~Communicator() = default;

  const GroupSpec& group() const { return group_; }
  int rank() const { return rank_; }
  int size() const { return static_cast<int>(group_.ranks.size()); }

  Transfer all_reduce(const Tensor& buffer) { return start({Exchange::AllReduce, buffer, buffer}); }
  // `part` is this rank's equal share of `whole`. `part` may be a view of that share inside `whole`.
  Transfer reduce_scatter(const Tensor& whole, const Tensor& part) {
    return start({Exchange::ReduceScatter, whole, part});
  }
  Transfer all_gather(const Tensor& part, const Tensor& whole) {
    return start({Exchange::AllGather, part, whole});
  }
  // `sent` cuts `in` into a run of elements for each member, and `received` cuts `out` likewise. The runs may
  // have any sizes, on which each pair of members must agree. The two tensors must not overlap.
  Transfer all_to_all(const Tensor& in, std::vector<int64_t> sent, const Tensor& out,
                      std::vector<int64_t> received) {
    return start({Exchange::AllToAll, in, out, -1, std::move(sent), std::move(received)});
  }
  // A send is unbuffered: it ends only when the peer has started to receive.
  Transfer send(const Tensor& message, int peer) { return start({Exchange::Message, message, {}, peer}); }
  Transfer receive(const Tensor& message, int peer) { return start({Exchange::Message, {}, message, peer}); }

  // Starts a collective or a message of any kind, after the checks that all transports share.
  Transfer start(const Call& call);

 private:
  virtual Transfer start_checked(const Call& call) = 0;

  GroupSpec group_;
  int rank_;
};

// One rank's connection to the others.
class Transport : Pinned {
 public:
  Transport(int rank, int size) : rank_(rank), size_(size) {}
  virtual ~Transport() = default;

  int rank() const { return rank_; }
  int size() const { return size_; }
  // Every member of the group calls `join` with the same spec, after the same number of earlier joins.
  virtual std::unique_ptr<Communicator> join(const GroupSpec& group) = 0;

 private:
  int rank_, size_;
};

}  // namespace braid
