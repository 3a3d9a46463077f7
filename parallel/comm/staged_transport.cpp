#include "parallel/comm/staged_transport.h"

#include "megatron_core/backend/cpu/cpu_backend.h"
#include "megatron_core/backend/device.h"

namespace braid {
namespace {

class StagedTransfer final : public Transfer::State {
 public:
  StagedTransfer(Communicator& on_host, Device& host, Backend& backend, const Call& call)
      : backend_(backend), out_(call.out) {
    const Tensor in = call.in ? host.empty_like(call.in) : Tensor();
    if (in) backend.read(call.in, in.address());
    if (out_) host_out_ = call.is_in_place() ? in : host.empty_like(out_);
    inner_ = on_host.start(call.with(in, host_out_));
  }

  void wait() override {
    inner_.wait();
    if (out_) backend_.write(host_out_.address(), out_);
  }

 private:
  Backend& backend_;
  Tensor out_, host_out_;
  Transfer inner_{nullptr};
};

class StagedCommunicator final : public Communicator {
 public:
  StagedCommunicator(Transport& on_host, const GroupSpec& group, Device& host, Backend& backend)
      : Communicator(group, on_host.rank()), on_host_(on_host.join(group)), host_(host), backend_(backend) {}

 private:
  Transfer start_checked(const Call& call) override {
    if (size() == 1 && call.in.address() == call.out.address()) return Transfer(nullptr);
    return Transfer(std::make_unique<StagedTransfer>(*on_host_, host_, backend_, call));
  }

  std::unique_ptr<Communicator> on_host_;
  Device& host_;
  Backend& backend_;
};

class StagedTransport final : public Transport {
 public:
  StagedTransport(Transport& on_host, Backend& backend)
      : Transport(on_host.rank(), on_host.size()), on_host_(on_host), backend_(backend) {}

  std::unique_ptr<Communicator> join(const GroupSpec& group) override {
    return std::make_unique<StagedCommunicator>(on_host_, group, host_, backend_);
  }

 private:
  Transport& on_host_;
  Backend& backend_;
  Device host_{make_cpu_backend()};
};

}  // namespace

std::unique_ptr<Transport> make_staged_transport(Transport& on_host, Backend& backend) {
  return std::make_unique<StagedTransport>(on_host, backend);
}

}  // namespace braid
