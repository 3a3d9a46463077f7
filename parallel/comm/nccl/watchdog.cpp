#include "parallel/comm/nccl/watchdog.h"

#include <fmt/core.h>

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <utility>

#include "megatron_core/support/timeline.h"

namespace braid::nccl {

Watchdog::Watchdog(int rank, double timeout_s, double grace_s) : rank_(rank), timeout_s_(timeout_s) {
  int gpu = 0;
  cuda::check(cudaGetDevice(&gpu), "cudaGetDevice");
  thread_ = std::jthread([this, gpu, grace_s](const std::stop_token& stop) {
    cudaSetDevice(gpu);
    watch(stop, grace_s);
  });
}

void Watchdog::add(std::shared_ptr<cuda::Event> end, std::function<std::string()> describe) {
  const std::scoped_lock lock(mutex_);
  started_.push_back({std::move(end), std::move(describe)});
}

std::optional<std::string> Watchdog::oldest() {
  const std::scoped_lock lock(mutex_);
  for (; !started_.empty() && started_.front().end->has_passed(); ++ended_) started_.pop_front();
  return started_.empty() ? std::nullopt : std::optional(started_.front().describe());
}

std::string Watchdog::complaint(const std::string& transfer) const {
  return fmt::format("rank {} waited {:g} s for {}; if the work is just slow, raise trainer.timeout_s", rank_,
                     timeout_s_, transfer);
}

// An error of the GPU is left for the rank itself to meet.
void Watchdog::watch(const std::stop_token& stop, double grace_s) {
  std::condition_variable_any nothing;
  std::unique_lock lock(mutex_);
  int64_t seen = -1;
  for (auto since = Clock::now(); !stop.stop_requested();
       nothing.wait_for(lock, stop, std::chrono::milliseconds(200), [] { return false; })) {
    const auto stuck = std::ranges::find_if(started_, [](const Started& transfer) {
      return cudaEventQuery(transfer.end->get()) == cudaErrorNotReady;
    });
    const int64_t number = ended_ + (stuck - started_.begin());
    if (std::exchange(seen, number) != number || stuck == started_.end()) since = Clock::now();
    if (seconds_since(since) <= timeout_s_ + grace_s || stuck == started_.end()) continue;
    std::fputs(("braid: " + complaint(stuck->describe()) + "\n").c_str(), stderr);
    std::_Exit(1);
  }
}

}  // namespace braid::nccl
