// A communicator that counts what passes through it, and can put each start and wait on a timeline.
#pragma once

#include "megatron_core/support/timeline.h"
#include "parallel/comm/communicator.h"

namespace braid {

class MeteredCommunicator final : public Communicator {
 public:
  MeteredCommunicator(Transport& transport, std::string name, const std::vector<int>& ranks)
      : name_(std::move(name)), inner_(transport.join(name_, ranks)) {}

  int rank() const override { return inner_->rank(); }
  int size() const override { return inner_->size(); }

  Transfer all_reduce(const Tensor& buffer) override;
  Transfer reduce_scatter(const Tensor& whole, const Tensor& part) override;
  Transfer all_gather(const Tensor& part, const Tensor& whole) override;
  Transfer send(const Tensor& message, int peer) override;
  Transfer receive(const Tensor& message, int peer) override;

  // So far, by this rank. Of n ranks, each sends (n - 1) / n of a gathered or scattered whole, and twice that
  // in an all-reduce.
  int64_t bytes_sent() const { return bytes_sent_; }
  void record_on(Timeline* timeline) { timeline_ = timeline; }

 private:
  int64_t others_share(const Tensor& whole) const { return whole.bytes() / size() * (size() - 1); }
  Transfer metered(const char* operation, int64_t bytes, Transfer transfer);

  std::string name_;
  std::unique_ptr<Communicator> inner_;
  int64_t bytes_sent_ = 0;
  int64_t transfers_ = 0;
  Timeline* timeline_ = nullptr;
};

}  // namespace braid
