#include "parallel/comm/nccl/watchdog.h"

#include <fmt/core.h>

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <utility>

namespace braid::nccl {

namespace {

// Returns false once the thread is to stop.
bool pause(const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  return !std::condition_variable_any().wait_for(lock, stop, std::chrono::milliseconds(200),
                                                 [&] { return stop.stop_requested(); });
}

}  // namespace

Watchdog::Watchdog(int rank, double timeout_s, double grace_s, Lateness lateness)
    : rank_(rank), timeout_s_(timeout_s), grace_s_(grace_s), lateness_(std::move(lateness)) {
  int gpu = 0;
  cuda::check(cudaGetDevice(&gpu), "cudaGetDevice");
  transfers_thread_ = std::jthread([this, gpu](const std::stop_token& stop) {
    cudaSetDevice(gpu);
    watch_transfers(stop);
  });
  calls_thread_ = std::jthread([this](const std::stop_token& stop) { watch_calls(stop); });
}

void Watchdog::add(std::shared_ptr<cuda::Event> end, std::function<std::string()> describe,
                   std::shared_ptr<cuda::Event> ready) {
  const std::scoped_lock lock(mutex_);
  started_.push_back({std::move(end), std::move(describe), std::move(ready)});
}

std::optional<std::string> Watchdog::oldest() {
  const std::scoped_lock lock(mutex_);
  for (; !started_.empty() && started_.front().end->has_passed(); ++ended_) started_.pop_front();
  return started_.empty() ? std::nullopt : std::optional(started_.front().describe());
}

std::string Watchdog::complaint(const std::string& transfer) const {
  const std::string late = lateness_.blame();
  return fmt::format("rank {} waited {:g} s for {}; {}if the work is just slow, raise trainer.timeout_s",
                     rank_, timeout_s_, transfer, late.empty() ? "" : late + "; ");
}

void Watchdog::end_if_late(Clock::time_point since, const std::function<std::string()>& describe) const {
  thread_local WaitTimer awake;
  const double awake_seconds = awake.seconds();
  if (since > Clock::now() || std::min(seconds_since(since), awake_seconds) <= timeout_s_ + grace_s_) return;
  std::fputs(("braid: " + complaint(describe()) + "\n").c_str(), stderr);
  std::_Exit(1);
}

// This thread ignores GPU errors, and leaves them for the rank's own thread to meet.
void Watchdog::watch_transfers(const std::stop_token& stop) {
  int64_t seen = -1;
  for (auto since = Clock::now(); pause(stop);) {
    const Inside querying(query_since_);
    const std::scoped_lock lock(mutex_);
    const auto stuck = std::ranges::find_if(started_, [](const Started& transfer) {
      return cudaEventQuery(transfer.end->get()) == cudaErrorNotReady;
    });
    const int64_t number = stuck == started_.end() ? -1 : ended_ + (stuck - started_.begin());
    if (std::exchange(seen, number) != number) since = Clock::now();
    lateness_.set_waiting(number >= 0
                              ? !stuck->ready || cudaEventQuery(stuck->ready->get()) != cudaErrorNotReady
                              : call_since_.load() != Clock::time_point::max());
    if (number >= 0) end_if_late(since, stuck->describe);
  }
}

void Watchdog::watch_calls(const std::stop_token& stop) const {
  while (pause(stop)) {
    end_if_late(call_since_, [] { return "the other ranks, inside NCCL"; });
    end_if_late(query_since_, [] { return "CUDA to answer"; });
  }
}

}  // namespace braid::nccl
