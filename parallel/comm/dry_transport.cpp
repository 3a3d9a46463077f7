#include "parallel/comm/dry_transport.h"

namespace braid {
namespace {

class DryTransfer final : public Transfer::State {
 public:
  explicit DryTransfer(Call call) : call_(std::move(call)) {}
  void wait() override {}

 private:
  Call call_;
};

class DryCommunicator final : public Communicator {
 public:
  using Communicator::Communicator;

 private:
  Transfer start_checked(const Call& call) override { return Transfer(std::make_unique<DryTransfer>(call)); }
};

class DryTransport final : public Transport {
 public:
  using Transport::Transport;

  std::unique_ptr<Communicator> join(const GroupSpec& group) override {
    return std::make_unique<DryCommunicator>(group, rank());
  }
};

}  // namespace

std::unique_ptr<Transport> make_dry_transport(int rank, int size) {
  return std::make_unique<DryTransport>(rank, size);
}

}  // namespace braid
