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

using Start = std::function<Transfer(const Tensor& in, const Tensor& out)>;

class HeldTransfer final : public Transfer::State {
 public:
  HeldTransfer(Rank& rank, Tensor in, Tensor out, const Start& start)
      : rank_(rank), in_(std::move(in)), out_(std::move(out)) {
    const Tensor host_in = in_ ? rank.host.empty_like(in_) : Tensor();
    if (in_) rank.device.backend().read(in_, host_in.address());
    if (out_) {
      host_out_ =
          in_.address() == out_.address() && in_.size() == out_.size() ? host_in : rank.host.empty_like(out_);
      rank.device.run(kernel::Fill{.out = out_, .value = NAN});
    }
    untouched_ = rank.bytes_of(in_) + rank.bytes_of(out_);
    inner_ = start(host_in, host_out_);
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
  StrictCommunicator(std::unique_ptr<Communicator> inner, std::string group, Rank& rank)
      : inner_(std::move(inner)), group_(std::move(group)), rank_(rank) {}

  int rank() const override { return inner_->rank(); }
  int size() const override { return inner_->size(); }

  Transfer all_reduce(const Tensor& buffer) override {
    return hold("all_reduce", buffer, buffer, [&](auto& in, auto&) { return inner_->all_reduce(in); });
  }
  Transfer reduce_scatter(const Tensor& whole, const Tensor& part) override {
    return hold("reduce_scatter", whole, part,
                [&](auto& in, auto& out) { return inner_->reduce_scatter(in, out); });
  }
  Transfer all_gather(const Tensor& part, const Tensor& whole) override {
    return hold("all_gather", part, whole, [&](auto& in, auto& out) { return inner_->all_gather(in, out); });
  }
  Transfer send(const Tensor& message, int peer) override {
    return hold("send", message, {}, [&](auto& in, auto&) { return inner_->send(in, peer); });
  }
  Transfer receive(const Tensor& message, int peer) override {
    return hold("receive", {}, message, [&](auto&, auto& out) { return inner_->receive(out, peer); });
  }

 private:
  Transfer hold(const char* operation, const Tensor& in, const Tensor& out, const Start& start) {
    if (rank_.observer) rank_.observer({group_, operation, in});
    return Transfer(std::make_unique<HeldTransfer>(rank_, in, out, start));
  }

  std::unique_ptr<Communicator> inner_;
  std::string group_;
  Rank& rank_;
};

class StrictTransport final : public Transport {
 public:
  StrictTransport(Transport& inner, Device& device, Observer observer)
      : inner_(inner), rank_{device, std::move(observer)} {}

  int rank() const override { return inner_.rank(); }
  int size() const override { return inner_.size(); }
  std::unique_ptr<Communicator> join(const std::string& name, const std::vector<int>& ranks) override {
    return std::make_unique<StrictCommunicator>(inner_.join(name, ranks), name, rank_);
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
