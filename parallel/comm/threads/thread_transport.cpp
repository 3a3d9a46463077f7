#include "parallel/comm/threads/thread_transport.h"

#include <cstdio>
#include <numeric>
#include <thread>

#include "parallel/comm/threads/thread_group.h"

namespace braid {
namespace {

using threads::Group;

class ThreadTransfer final : public Transfer::State {
 public:
  ThreadTransfer(Group& group, const std::vector<int>& members, int rank, const Call& call)
      : group_(group),
        rank_(rank),
        call_(call),
        meeting_(group.post(members, rank,
                            {.operation = call.exchange,
                             .dtype = call.dtype(),
                             .elements = call.elements(),
                             .in = call.in.address(),
                             .out = call.out.address(),
                             .sent = call.sent,
                             .received = call.received})) {}
  ~ThreadTransfer() override {
    if (meeting_) group_.abandon(*meeting_);
  }

  void wait() override {
    group_.wait(*meeting_, rank_);
    meeting_.reset();
  }

 private:
  Group& group_;
  int rank_;
  Call call_;
  std::shared_ptr<Group::Meeting> meeting_;
};

class ThreadCommunicator final : public Communicator {
 public:
  ThreadCommunicator(Group& group, const GroupSpec& spec, int own)
      : Communicator(spec, own), group_(group), everyone_(spec.ranks.size()) {
    std::iota(everyone_.begin(), everyone_.end(), 0);
  }

 private:
  Transfer start_checked(const Call& call) override {
    const std::vector<int> members = call.exchange != Exchange::Message ? everyone_
                                     : call.in                          ? std::vector{rank(), call.peer}
                                                                        : std::vector{call.peer, rank()};
    return Transfer(std::make_unique<ThreadTransfer>(group_, members, rank(), call));
  }

  Group& group_;
  std::vector<int> everyone_;
};

// What the threads share: their groups, and the first failure.
class World {
 public:
  explicit World(const ThreadWorld& options) : options_(options), is_waiting_(options.ranks) {}

  int size() const { return options_.ranks; }

  Group& group(const std::string& name, const std::vector<int>& ranks) {
    const std::scoped_lock lock(mutex_);
    if (failure_) throw threads::Aborted();
    const threads::Waiting waiting{std::chrono::duration<double>(options_.timeout_s), options_.spin,
                                   is_waiting_};
    return groups_.try_emplace({name, ranks}, name, ranks, waiting).first->second;
  }

  void record_failure() {
    const std::scoped_lock lock(mutex_);
    if (!failure_) failure_ = std::current_exception();
    for (auto& [members, group] : groups_) group.abort();
    changed_.notify_all();
  }

  void record_end() {
    const std::scoped_lock lock(mutex_);
    ++ended_;
    changed_.notify_all();
  }

  // Returns, or rethrows the first failure, once `threads` threads have ended.
  void await(int threads) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return ended_ == threads || failure_; });
    if (!failure_) return;
    const std::chrono::duration<double> grace(options_.grace_s);
    if (changed_.wait_for(lock, grace, [&] { return ended_ == threads; })) std::rethrow_exception(failure_);
    try {
      std::rethrow_exception(failure_);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "braid: %s\n", error.what());
      std::_Exit(1);
    }
  }

 private:
  ThreadWorld options_;
  std::vector<std::atomic<bool>> is_waiting_;
  std::mutex mutex_;
  std::map<std::pair<std::string, std::vector<int>>, Group> groups_;
  std::exception_ptr failure_;
  int ended_ = 0;
  std::condition_variable changed_;
};

class ThreadTransport final : public Transport {
 public:
  ThreadTransport(World& world, int rank) : Transport(rank, world.size()), world_(world) {}

  std::unique_ptr<Communicator> join(const GroupSpec& group) override {
    return std::make_unique<ThreadCommunicator>(world_.group(group.name, group.ranks), group, rank());
  }

 private:
  World& world_;
};

}  // namespace

void run_on_threads(const ThreadWorld& world, const std::function<void(Transport&)>& body) {
  World shared(world);
  const auto guarded = [&](auto work) {
    try {
      work();
    } catch (...) {
      shared.record_failure();
    }
  };
  std::vector<std::jthread> threads;
  guarded([&] {
    for (int rank = 0; rank < world.ranks; ++rank) {
      threads.emplace_back([&, rank] {
        ThreadTransport transport(shared, rank);
        guarded([&] { body(transport); });
        shared.record_end();
      });
    }
  });
  shared.await(static_cast<int>(threads.size()));
}

}  // namespace braid
