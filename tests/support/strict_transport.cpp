#include "tests/support/strict_transport.h"

#include <gtest/gtest.h>

#include <cmath>

#include "megatron_core/backend/cpu/cpu_backend.h"
#include "megatron_core/support/error.h"

namespace braid::test {
namespace {

struct Rank {
  Device& device;
  Observer observer;
  Device host{make_cpu_backend()};

  std::string bytes_of(const Tensor& tensor) const {
    std::string bytes(tensor.bytes(), '\0');
    if (tensor) device.backend().read(tensor, bytes.data());
    return bytes;
  }
};

class HeldTransfer final : public Transfer::State {
 public:
  HeldTransfer(Rank& rank, Communicator& inner, const Call& call)
      : rank_(rank), in_(call.in), out_(call.out) {
    const Tensor host_in = in_ ? rank.host.empty_like(in_) : Tensor();
    if (in_) rank.device.backend().read(in_, host_in.address());
    if (out_) {
      host_out_ = call.is_in_place() ? host_in : rank.host.empty_like(out_);
      rank.device.run(kernel::Fill{.out = out_, .value = NAN});
    }
    untouched_ = rank.bytes_of(in_) + rank.bytes_of(out_);
    inner_ = inner.start(call.with(host_in, host_out_));
  }
  ~HeldTransfer() override {
    if (!waited_ && std::uncaught_exceptions() == 0) ADD_FAILURE() << "a transfer was never waited for";
  }

  void wait() override {
    waited_ = true;
    inner_.wait();
    require(rank_.bytes_of(in_) + rank_.bytes_of(out_) == untouched_,
            "a buffer was written during its transfer");
    if (out_) rank_.device.backend().write(host_out_.address(), out_);
  }

 private:
  Rank& rank_;
  Tensor in_, out_, host_out_;
  std::string untouched_;
  Transfer inner_{nullptr};
  bool waited_ = false;
};

class StrictCommunicator final : public Communicator {
 public:
  StrictCommunicator(Transport& inner, const GroupSpec& group, Rank& rank)
      : Communicator(group, inner.rank()), inner_(inner.join(group)), rank_(rank) {}

 private:
  Transfer start_checked(const Call& call) override {
    if (rank_.observer) rank_.observer({group().name, call.name(), call.in});
    return Transfer(std::make_unique<HeldTransfer>(rank_, *inner_, call));
  }

  std::unique_ptr<Communicator> inner_;
  Rank& rank_;
};

class StrictTransport final : public Transport {
 public:
  StrictTransport(Transport& inner, Device& device, Observer observer)
      : Transport(inner.rank(), inner.size()), inner_(inner), rank_{device, std::move(observer)} {}

  std::unique_ptr<Communicator> join(const GroupSpec& group) override {
    return std::make_unique<StrictCommunicator>(inner_, group, rank_);
  }

 private:
  Transport& inner_;
  Rank rank_;
};

}  // namespace

std::unique_ptr<Transport> make_strict(Transport& inner, Device& device, Observer observer) {
  return std::make_unique<StrictTransport>(inner, device, std::move(observer));
}

}  // namespace braid::test
