// What the transports share: a rank's place in its group, the checks on each call, and words for a transfer.
#pragma once

#include "parallel/comm/communicator.h"

namespace braid {

enum class Exchange { AllReduce, ReduceScatter, AllGather, Message };

// "an all-reduce of 3 fp32 values"
std::string describe_transfer(Exchange exchange, DType dtype, int64_t elements);

class CheckedCommunicator : public Communicator {
 public:
  // One rank's side of a transfer. A message has a peer, and only `in` at its sender or `out` at its
  // receiver.
  struct Call {
    Exchange exchange;
    Tensor in, out;
    int peer = -1;

    DType dtype() const { return (in ? in : out).dtype(); }
    int64_t elements() const { return in.size() > out.size() ? in.size() : out.size(); }  // of the whole
  };

  // `own` and `members` are ranks of the world.
  CheckedCommunicator(const std::string& name, const std::vector<int>& members, int own);

  int rank() const final { return rank_; }
  int size() const final { return size_; }

  Transfer all_reduce(const Tensor& buffer) final { return checked({Exchange::AllReduce, buffer, buffer}); }
  Transfer reduce_scatter(const Tensor& whole, const Tensor& part) final;
  Transfer all_gather(const Tensor& part, const Tensor& whole) final;
  Transfer send(const Tensor& message, int peer) final {
    return checked({Exchange::Message, message, {}, peer});
  }
  Transfer receive(const Tensor& message, int peer) final {
    return checked({Exchange::Message, {}, message, peer});
  }

 private:
  virtual Transfer start(const Call& call) = 0;

  Transfer checked(const Call& call);
  void check_share(const Tensor& whole, const Tensor& part) const;

  int rank_, size_;
};

}  // namespace braid
