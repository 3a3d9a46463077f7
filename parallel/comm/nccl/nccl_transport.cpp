#include "parallel/comm/nccl/nccl_transport.h"

#include <nccl.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <set>

#include "megatron_core/backend/cuda/kernels.h"
#include "megatron_core/support/error.h"
#include "parallel/comm/nccl/watchdog.h"

namespace braid::nccl {
namespace {

using cuda::Event;
using cuda::Queue;

void check(ncclResult_t result, const char* call) {
  if (result != ncclSuccess)
    fail("{} reports: {}. {}", call, ncclGetErrorString(result), ncclGetLastError(nullptr));
}

// Runs the NCCL calls in `body` as one NCCL group, so that they proceed together.
void grouped(const std::function<void()>& body) {
  check(ncclGroupStart(), "ncclGroupStart");
  try {
    body();
  } catch (...) {
    ncclGroupEnd();
    throw;
  }
  check(ncclGroupEnd(), "ncclGroupEnd");
}

// An NCCL communicator and its stream. NCCL runs a communicator's operations one after another, so one
// stream is enough.
struct Lane {
  ncclComm_t communicator = nullptr;
  Queue queue{Queue::Priority::Traffic};

  void send(const Tensor& tensor, int peer) const {
    check(ncclSend(tensor.address(), tensor.bytes(), ncclUint8, peer, communicator, queue.stream()),
          "ncclSend");
  }
  void receive(const Tensor& tensor, int peer) const {
    check(ncclRecv(tensor.address(), tensor.bytes(), ncclUint8, peer, communicator, queue.stream()),
          "ncclRecv");
  }
};

// A receive that waits must not hold up a send. So a message takes its sender's lane, and neighbours
// on a ring never send on the same lane; a ring of odd size therefore needs a third lane. The last
// lane is for collectives.
constexpr int kMessageLanes = 3;
// A send's kernel keeps this many multiprocessors from the GEMMs, until the peer has launched its receive.
constexpr int kMessageBlocks = 4;
using Lanes = std::array<Lane*, kMessageLanes + 1>;

int lane_of(int sender, int size) { return sender == size - 1 && size % 2 == 1 ? 2 : sender % 2; }

// What all of a rank's groups share.
struct Traffic {
  Queue& computation;
  Watchdog watchdog;
  // A receive's kernel would wait on the GPU for as long as the peer takes, and the peer may need this rank's
  // next work. Anything in that work which waits for an idle GPU, as loading a kernel can, would then wait
  // for ever. So a receive is held back until it is awaited. The host runs ahead of the GPU, so the receive
  // still starts early.
  std::deque<std::function<void()>> held_back;
  int64_t launched = 0;

  void launch_up_to(int64_t count) {
    for (; launched < count && !held_back.empty(); ++launched, held_back.pop_front()) held_back.front()();
  }
};

class NcclTransfer final : public Transfer::State {
 public:
  // `receives` is how many of the rank's held-back receives must have been launched before `wait` goes on.
  NcclTransfer(Traffic& traffic, int64_t receives, std::shared_ptr<Event> end, Call call)
      : traffic_(traffic), receives_(receives), end_(std::move(end)), call_(std::move(call)) {}

  void wait() override {
    traffic_.launch_up_to(receives_);
    traffic_.computation.await(*end_);
  }

 private:
  Traffic& traffic_;
  int64_t receives_;
  std::shared_ptr<Event> end_;
  Call call_;
};

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(const GroupSpec& spec, int own, const Lanes& lanes, Traffic& traffic)
      : Communicator(spec, own), lanes_(lanes), traffic_(traffic) {
    for (int lane = 0; lane < kMessageLanes; ++lane) {
      if (lanes_[lane] != nullptr) connect_neighbours(lane);
    }
    if (size() > 1 && (spec.has_all_to_all || (spec.sums_16_bit_values && size() > 2))) connect_all_pairs();
  }

 private:
  // Exchanges a first message with each neighbour now. The first message between two ranks blocks each host
  // until the other has come, which a pipeline's order does not allow for.
  void connect_neighbours(int number) const {
    Lane& lane = *lanes_[number];
    const Tensor room = lane.queue.scratch(Queue::Scratch::Sums, DType::Float32, 3);
    int64_t used = 0;
    grouped([&] {
      for (const int peer : std::set{(rank() + 1) % size(), (rank() + size() - 1) % size()}) {
        if (lane_of(rank(), size()) == number) lane.send(room.slice_rows({0, 1}), peer);
        if (++used; lane_of(peer, size()) == number) lane.receive(room.slice_rows({used, used + 1}), peer);
      }
    });
    lane.queue.synchronize();
  }

  void connect_all_pairs() const {
    Lane& lane = *lanes_.back();
    const Tensor room = lane.queue.scratch(Queue::Scratch::Sums, DType::Float32, size());
    const auto slot = [&](int member) { return room.slice_rows({member, member + 1}); };
    with_each_other(lane, [&](int /*member*/) { return slot(rank()); }, slot);
    lane.queue.synchronize();
  }

  Transfer start_checked(const Call& call) override {
    if (size() == 1 && call.in.address() != call.out.address()) copy(call.in, call.out, traffic_.computation);
    if (size() == 1 || call.elements() == 0) return Transfer(nullptr);
    Lane* lane = call.exchange == Exchange::Message ? lanes_[lane_of(call.in ? rank() : call.peer, size())]
                                                    : lanes_.back();
    const auto ready = std::make_shared<Event>();
    const auto end = std::make_shared<Event>();
    traffic_.computation.record(*ready);
    const auto launch = [=, this] {
      const auto inside = traffic_.watchdog.inside_nccl();
      lane->queue.await(*ready);
      enqueue(call, *lane);
      lane->queue.record(*end);
      traffic_.watchdog.add(end, description_of(call), ready);
    };
    if (call.in) {
      launch();
    } else {
      traffic_.held_back.push_back(launch);
    }
    const int64_t receives = call.in ? 0 : traffic_.launched + std::ssize(traffic_.held_back);
    return Transfer(std::make_unique<NcclTransfer>(traffic_, receives, end, call));
  }

  std::function<std::string()> description_of(const Call& call) const {
    return [name = group().name, exchange = call.exchange, dtype = call.dtype(), elements = call.elements(),
            peer = call.peer < 0 ? -1 : group().ranks[call.peer]] {
      return fmt::format("{}{} in the {} group", describe_transfer(exchange, dtype, elements),
                         peer < 0 ? "" : fmt::format(" with rank {}", peer), name);
    };
  }

  static void copy(const Tensor& from, const Tensor& to, const Queue& queue) {
    if (from.size() == 0) return;
    cuda::check(
        cudaMemcpyAsync(to.address(), from.address(), from.bytes(), cudaMemcpyDeviceToDevice, queue.stream()),
        "cudaMemcpyAsync");
  }

  void enqueue(const Call& call, Lane& lane) const {
    void* const in = call.in.address();
    void* const out = call.out.address();
    cudaStream_t stream = lane.queue.stream();
    const ncclDataType_t type = call.dtype() == DType::BFloat16  ? ncclBfloat16
                                : call.dtype() == DType::Float16 ? ncclFloat16
                                : call.dtype() == DType::Float64 ? ncclFloat64
                                                                 : ncclFloat32;
    const bool needs_fixed_order = call.dtype() == DType::Float32 && group().sums_16_bit_values &&
                                   traffic_.computation.keeps_rows_apart();
    const bool sums_itself = size() > 2 && (size_of(call.dtype()) == 2 || needs_fixed_order);
    switch (call.exchange) {
      case Exchange::AllReduce:
        if (sums_itself) return sum_in_rank_order(call, lane);
        return check(ncclAllReduce(in, out, call.in.size(), type, ncclSum, lane.communicator, stream),
                     "ncclAllReduce");
      case Exchange::ReduceScatter:
        if (sums_itself) return sum_in_rank_order(call, lane);
        return check(ncclReduceScatter(in, out, call.out.size(), type, ncclSum, lane.communicator, stream),
                     "ncclReduceScatter");
      case Exchange::AllGather:
        return check(ncclAllGather(in, out, call.in.bytes(), ncclUint8, lane.communicator, stream),
                     "ncclAllGather");
      case Exchange::AllToAll:
        copy(call.part_for(rank()), call.part_from(rank()), lane.queue);
        return with_each_other(
            lane, [&](int member) { return call.part_for(member); },
            [&](int member) { return call.part_from(member); });
      case Exchange::Message:
        return call.in ? lane.send(call.in, call.peer) : lane.receive(call.out, call.peer);
    }
  }

  // NCCL would round a 16-bit sum at every hop, and its order for an element depends on where the element
  // lies. Here each rank receives all terms of its part, and rounds once. Both ways move the same number of
  // bytes.
  void sum_in_rank_order(const Call& call, Lane& lane) const {
    const auto part = [&](int member) {
      return call.in.flat().slice_rows(even_part(call.in.size(), size(), member));
    };
    const Tensor own = part(rank());
    const Tensor terms = lane.queue.scratch(Queue::Scratch::Sums, call.dtype(), size(), own.size());
    const auto term = [&](int member) { return terms.slice_rows({member, member + 1}); };
    copy(own, term(rank()), lane.queue);
    with_each_other(lane, part, term);
    cuda::sum_in_order(lane.queue, terms, call.exchange == Exchange::AllReduce ? own : call.out);
    if (call.exchange != Exchange::AllReduce) return;
    if (call.in.size() % size() != 0)
      return with_each_other(lane, [&](int /*member*/) -> const Tensor& { return own; }, part);
    check(ncclAllGather(own.address(), call.in.address(), own.bytes(), ncclUint8, lane.communicator,
                        lane.queue.stream()),
          "ncclAllGather");
  }

  template <class Outgoing, class Incoming>
  void with_each_other(const Lane& lane, Outgoing outgoing, Incoming incoming) const {
    grouped([&] {
      for (int member = 0; member < size(); ++member) {
        if (member == rank()) continue;
        if (outgoing(member).size() > 0) lane.send(outgoing(member), member);
        if (incoming(member).size() > 0) lane.receive(incoming(member), member);
      }
    });
  }

  Lanes lanes_;
  Traffic& traffic_;
};

class NcclTransport final : public Transport {
 public:
  NcclTransport(Queue& computation, const GpuPeers& peers)
      : Transport(peers.rank, peers.size),
        peers_(peers),
        traffic_{computation, {peers.rank, peers.timeout_s, Watchdog::kUsualGrace, peers.lateness}} {
    if (peers.size == 1 && !peers.always_starts_nccl) return;
    ncclUniqueId id{};
    const std::string bytes = peers.lead([&] {
      check(ncclGetUniqueId(&id), "ncclGetUniqueId");
      return std::string(id.internal, sizeof id.internal);
    });
    std::memcpy(id.internal, bytes.data(), sizeof id.internal);
    const auto inside = traffic_.watchdog.inside_nccl();
    check(ncclCommInitRank(&world_, peers.size, id, peers.rank), "ncclCommInitRank");
    computation.set_watcher([this](double waited) { watch(waited); });
  }

  // After a failure, kernels may be waiting for ranks that will never come, and only an abort ends them.
  ~NcclTransport() override {
    if (world_ == nullptr) return;
    traffic_.computation.set_watcher(nullptr);
    const auto inside = traffic_.watchdog.inside_nccl();
    const bool is_failing = std::uncaught_exceptions() > 0;
    const auto close = is_failing ? ncclCommAbort : ncclCommDestroy;
    if (is_failing) ncclGroupStart();
    for (const Lane& lane : lanes_) close(lane.communicator);
    close(world_);
    if (is_failing) ncclGroupEnd();
  }

  // All ranks of the world take part in each split, even ranks that need no communicator from the split.
  std::unique_ptr<Communicator> join(const GroupSpec& group) override {
    const std::vector<int>& ranks = group.ranks;
    const auto place = static_cast<int>(std::ranges::find(ranks, rank()) - ranks.begin());
    const auto inside = traffic_.watchdog.inside_nccl();
    Lanes lanes{};
    for (int number = group.has_messages ? 0 : kMessageLanes; world_ != nullptr && number < std::ssize(lanes);
         ++number) {
      const bool is_needed = ranks.size() > 1 && (number != 2 || ranks.size() % 2 == 1);
      ncclComm_t communicator = nullptr;
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      if (number < kMessageLanes) config.maxCTAs = kMessageBlocks;
      check(ncclCommSplit(world_, is_needed ? ranks.front() : NCCL_SPLIT_NOCOLOR, place, &communicator,
                          &config),
            "ncclCommSplit");
      if (!is_needed) continue;
      lanes[number] = &lanes_.emplace_back();
      lanes[number]->communicator = communicator;
    }
    return std::make_unique<NcclCommunicator>(group, rank(), lanes, traffic_);
  }

 private:
  // Called while the host waits for the GPU. A long wait may be for a peer whose send cannot end, so the
  // held-back receives are then launched.
  void watch(double waited) {
    if (waited > std::min(1.0, peers_.timeout_s / 2)) traffic_.launch_up_to(INT64_MAX);
    const std::optional<std::string> oldest = traffic_.watchdog.oldest();
    if (!oldest) return;
    for (const Lane& lane : lanes_) {
      ncclResult_t state = ncclSuccess;
      check(ncclCommGetAsyncError(lane.communicator, &state), "ncclCommGetAsyncError");
      if (state != ncclSuccess && state != ncclInProgress)
        fail("NCCL reports during {}: {}. {}", *oldest, ncclGetErrorString(state),
             ncclGetLastError(lane.communicator));
    }
    if (std::min(waited, timer_.seconds()) >= peers_.timeout_s)
      fail("{}", traffic_.watchdog.complaint(*oldest));
  }

  GpuPeers peers_;
  WaitTimer timer_;
  ncclComm_t world_ = nullptr;
  std::deque<Lane> lanes_;
  Traffic traffic_;
};

}  // namespace

std::unique_ptr<Transport> make_transport(Queue& computation, const GpuPeers& peers) {
  return std::make_unique<NcclTransport>(computation, peers);
}

}  // namespace braid::nccl
