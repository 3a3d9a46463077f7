// The watchdog tracks the transfers that a rank has queued on its GPU and has not yet seen end. It ends the
// process of a rank that hangs.
#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>

#include "megatron_core/backend/cuda/queue.h"
#include "megatron_core/support/timeline.h"
#include "parallel/gpu/gpu_module.h"

namespace braid::nccl {

// A rank that waits to read from the GPU checks its own deadline. But a rank can also block inside CUDA or
// NCCL, as when the queue of launches is full. Nothing can interrupt such a call, so a watchdog thread ends
// the process some seconds after the deadline.
class Watchdog : Pinned {
 public:
  static constexpr double kUsualGrace = 10;  // seconds
  using Since = std::atomic<Clock::time_point>;

  // A guard that times one call which may wait for other ranks. Hold the guard for as long as the call lasts.
  class Inside : Pinned {
   public:
    explicit Inside(Since& since) : since_(since) { since_ = Clock::now(); }
    ~Inside() { since_ = Clock::time_point::max(); }

   private:
    Since& since_;
  };

  Watchdog(int rank, double timeout_s, double grace_s = kUsualGrace, Lateness lateness = {});

  // `ready` follows the rank's own work before the transfer. Until it has passed, the rank waits for nobody.
  void add(std::shared_ptr<cuda::Event> end, std::function<std::string()> describe,
           std::shared_ptr<cuda::Event> ready = nullptr);
  [[nodiscard]] Inside inside_nccl() { return Inside(call_since_); }
  // Describes the oldest transfer that has not ended. Returns nothing if all transfers have ended.
  std::optional<std::string> oldest();
  std::string complaint(const std::string& transfer) const;

 private:
  struct Started {
    std::shared_ptr<cuda::Event> end;
    std::function<std::string()> describe;
    std::shared_ptr<cuda::Event> ready;
  };

  void watch_transfers(const std::stop_token& stop);
  void watch_calls(const std::stop_token& stop) const;
  void end_if_late(Clock::time_point since, const std::function<std::string()>& describe) const;

  int rank_;
  double timeout_s_, grace_s_;
  Lateness lateness_;
  Since call_since_ = Clock::time_point::max();
  Since query_since_ = Clock::time_point::max();
  std::mutex mutex_;
  std::deque<Started> started_;
  int64_t ended_ = 0;
  // `transfers_thread_` queries CUDA, and can block there too. `calls_thread_` makes no CUDA call.
  std::jthread transfers_thread_, calls_thread_;
};

}  // namespace braid::nccl
