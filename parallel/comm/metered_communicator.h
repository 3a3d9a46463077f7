// A communicator that counts what passes through it, and can put each start and wait on a timeline.
#pragma once

#include "megatron_core/support/timeline.h"
#include "parallel/comm/communicator.h"

namespace braid {

class MeteredCommunicator final : public Communicator {
 public:
  MeteredCommunicator(Transport& transport, const GroupSpec& group)
      : Communicator(group, transport.rank()), inner_(transport.join(group)) {}

  // The bytes that this rank has sent in the group so far.
  int64_t bytes_sent() const { return bytes_sent_; }
  void record_on(Timeline* timeline) { timeline_ = timeline; }

 private:
  Transfer start_checked(const Call& call) override;

  std::unique_ptr<Communicator> inner_;
  int64_t bytes_sent_ = 0;
  int64_t transfers_ = 0;
  Timeline* timeline_ = nullptr;
};

}  // namespace braid
