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

Transfer MeteredCommunicator::start_checked(const Call& call) {
  Transfer transfer = inner_->start(call);
  bytes_sent_ += call.bytes_sent(rank(), size());
  ++transfers_;
  if (timeline_ == nullptr || size() == 1) return transfer;
  return Transfer(std::make_unique<TimedTransfer>(
      std::move(transfer), *timeline_, fmt::format("{} {} #{}", group().name, call.name(), transfers_)));
}

}  // namespace braid
