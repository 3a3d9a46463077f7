#include "generation/service.h"

#include <condition_variable>
#include <future>
#include <thread>

#include "generation/messages.h"

namespace braid {
namespace {

// Rank 0's side of a service. The front leaves orders here, and the generator's thread takes them.
class Desk final : public Service {
 public:
  explicit Desk(const Generator& generator) : generator_(generator) {}

  const Generator& generator() const override { return generator_; }

  RequestId submit(Request request, Listener listener) override {
    generator_.check(request);
    const std::scoped_lock lock(mutex_);
    refuse_after_failure();
    orders_.added.push_back(std::move(request));
    listeners_[next_] = std::move(listener);
    has_orders_.notify_one();
    return next_++;
  }

  void cancel(RequestId request) override {
    const std::scoped_lock lock(mutex_);
    if (listeners_.erase(request) == 0) return;
    orders_.cancelled.push_back(request);
    has_fewer_.notify_all();
  }

  int64_t unfinished() const override {
    const std::scoped_lock lock(mutex_);
    return std::ssize(listeners_);
  }

  void await(int64_t most_unfinished) const override {
    std::unique_lock lock(mutex_);
    has_fewer_.wait(lock, [&] { return std::ssize(listeners_) <= most_unfinished; });
    refuse_after_failure();
  }

  bool has_failed() const override {
    const std::scoped_lock lock(mutex_);
    return has_failed_;
  }

  void close() {
    const std::scoped_lock lock(mutex_);
    orders_.is_last = true;
    listeners_.clear();
    has_orders_.notify_one();
  }

  // An idle generator waits only briefly, so that no other rank's wait for the orders runs into its deadline.
  Orders take_orders() {
    constexpr std::chrono::milliseconds kLongestWait{250};
    std::unique_lock lock(mutex_);
    has_orders_.wait_for(lock, kLongestWait,
                         [&] { return !generator_.is_idle() || !orders_.added.empty() || orders_.is_last; });
    return std::exchange(orders_, {});
  }

  void deliver(const std::vector<Token>& tokens) {
    const std::scoped_lock lock(mutex_);
    for (const Token& token : tokens) {
      const auto found = listeners_.find(token.request);
      if (found == listeners_.end()) continue;
      const bool wants_more = found->second(token), has_ended = token.end != Token::End::None;
      if (wants_more && !has_ended) continue;
      listeners_.erase(found);
      if (!has_ended) orders_.cancelled.push_back(token.request);
      has_fewer_.notify_all();
    }
  }

  void give_up() {
    const std::scoped_lock lock(mutex_);
    has_failed_ = true;
    for (const auto& [request, listener] : std::exchange(listeners_, {})) {
      try {
        listener({.request = request, .end = Token::End::Failed});
      } catch (const std::exception&) {
        continue;  // the first failure is the one to report
      }
    }
    has_fewer_.notify_all();
  }

 private:
  void refuse_after_failure() const {
    if (has_failed_) fail("the generator has failed");
  }

  const Generator& generator_;
  mutable std::mutex mutex_;
  mutable std::condition_variable has_orders_, has_fewer_;
  Orders orders_;
  std::map<RequestId, Listener> listeners_;
  RequestId next_ = 0;  // as the generator will number it
  bool has_failed_ = false;
};

// Only rank 0 has a desk.
void follow_orders(Generator& generator, const RankContext& context, Desk* desk) {
  for (RequestId next = 0;;) {
    Orders orders = share_orders(context, desk != nullptr ? desk->take_orders() : Orders());
    if (orders.is_last) {
      while (!generator.is_idle()) generator.cancel(--next);
      return;
    }
    for (Request& request : orders.added)
      require(generator.add(std::move(request)) == next++, "a service needs a new generator");
    for (const RequestId request : orders.cancelled) generator.cancel(request);
    if (generator.is_idle()) continue;
    const std::vector<Token> tokens = generator.step();
    if (desk != nullptr) desk->deliver(tokens);
  }
}

}  // namespace

void run_service(Generator& generator, const RankContext& context,
                 const std::function<void(Service&)>& front) {
  if (context.groups.world().rank() != 0) return follow_orders(generator, context, nullptr);
  Desk desk(generator);
  std::packaged_task<void(Service&)> task(front);
  std::future<void> outcome = task.get_future();
  const std::jthread thread([&] {
    task(desk);
    desk.close();
  });
  try {
    follow_orders(generator, context, &desk);
  } catch (...) {
    desk.give_up();
    throw;
  }
  outcome.get();
}

}  // namespace braid
