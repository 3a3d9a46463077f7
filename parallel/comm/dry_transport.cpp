#include "parallel/comm/dry_transport.h"

#include "parallel/comm/checked_communicator.h"

namespace braid {
namespace {

class DryTransfer final : public Transfer::State {
 public:
  explicit DryTransfer(CheckedCommunicator::Call call) : call_(std::move(call)) {}
  void wait() override {}

 private:
  CheckedCommunicator::Call call_;
};

class DryCommunicator final : public CheckedCommunicator {
 public:
  using CheckedCommunicator::CheckedCommunicator;

 private:
  Transfer start(const Call& call) override { return Transfer(std::make_unique<DryTransfer>(call)); }
};

class DryTransport final : public Transport {
 public:
  DryTransport(int rank, int size) : rank_(rank), size_(size) {}

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  std::unique_ptr<Communicator> join(const std::string& name, const std::vector<int>& ranks) override {
    return std::make_unique<DryCommunicator>(name, ranks, rank_);
  }

 private:
  int rank_, size_;
};

}  // namespace

std::unique_ptr<Transport> make_dry_transport(int rank, int size) {
  return std::make_unique<DryTransport>(rank, size);
}

}  // namespace braid
