#include "parallel/comm/metered_communicator.h"

#include <fmt/core.h>

namespace braid {
namespace {

class TimedTransfer final : public Transfer::State {
 public:
  TimedTransfer(Transfer inner, Timeline& timeline, std::string name)
      : inner_(std::move(inner)), timeline_(timeline), name_(std::move(name)) {
    const Timed started(&timeline_, name_, TimeSpan::Kind::Start);
  }

  void wait() override {
    const Timed waiting(&timeline_, name_, TimeSpan::Kind::Wait);
    inner_.wait();
  }

 private:
  Transfer inner_;
  Timeline& timeline_;
  std::string name_;
};

}  // namespace

Transfer MeteredCommunicator::all_reduce(const Tensor& buffer) {
  return metered("all-reduce", 2 * others_share(buffer), inner_->all_reduce(buffer));
}

Transfer MeteredCommunicator::reduce_scatter(const Tensor& whole, const Tensor& part) {
  return metered("reduce-scatter", others_share(whole), inner_->reduce_scatter(whole, part));
}

Transfer MeteredCommunicator::all_gather(const Tensor& part, const Tensor& whole) {
  return metered("all-gather", others_share(whole), inner_->all_gather(part, whole));
}

Transfer MeteredCommunicator::send(const Tensor& message, int peer) {
  return metered("send", message.bytes(), inner_->send(message, peer));
}

Transfer MeteredCommunicator::receive(const Tensor& message, int peer) {
  return metered("receive", 0, inner_->receive(message, peer));
}

Transfer MeteredCommunicator::metered(const char* operation, int64_t bytes, Transfer transfer) {
  bytes_sent_ += bytes;
  ++transfers_;
  if (timeline_ == nullptr || size() == 1) return transfer;
  return Transfer(std::make_unique<TimedTransfer>(std::move(transfer), *timeline_,
                                                  fmt::format("{} {} #{}", name_, operation, transfers_)));
}

}  // namespace braid
