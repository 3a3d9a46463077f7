// How a group of ranks talks: three collectives and point-to-point messages, all on contiguous tensors.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "megatron_core/support/pinned.h"
#include "megatron_core/tensor/tensor.h"

namespace braid {

// A transfer under way. It keeps its tensors alive; until `wait` returns, nobody may write its inputs or
// touch its outputs. Dropping it unfinished abandons the transfer, which is only for ranks that are failing.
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

// All ranks of a group start its collectives in the same order, and the messages from one rank to another are
// matched in order. Sums are formed in fp32 and, but for NCCL's of fp32 values, in rank order. Every rank
// gets the same bits.
class Communicator : Pinned {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  virtual Transfer all_reduce(const Tensor& buffer) = 0;
  // `part` is this rank's equal share of `whole`. It may lie at that place inside `whole`.
  virtual Transfer reduce_scatter(const Tensor& whole, const Tensor& part) = 0;
  virtual Transfer all_gather(const Tensor& part, const Tensor& whole) = 0;
  // A send is unbuffered: it ends only when the peer has started to receive.
  virtual Transfer send(const Tensor& message, int peer) = 0;
  virtual Transfer receive(const Tensor& message, int peer) = 0;
};

// One rank's connection to the others.
class Transport : Pinned {
 public:
  virtual ~Transport() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  // Every member calls this with the same name and list, after equally many earlier calls. A rank's place in
  // the list is its rank in the group.
  virtual std::unique_ptr<Communicator> join(const std::string& name, const std::vector<int>& ranks) = 0;
};

}  // namespace braid
