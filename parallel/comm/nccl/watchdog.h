// The transfers that a rank has queued on its GPU and has not yet seen end.
#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>
#include <thread>

#include "megatron_core/backend/cuda/queue.h"
#include "megatron_core/support/timeline.h"

namespace braid::nccl {

// A rank that waits to read checks its own deadline. But it can also be held inside CUDA or NCCL, as when the
// queue of launches is full. Nothing gets it out of there, so some seconds after the deadline a thread ends
// the process.
class Watchdog : Pinned {
 public:
  using Since = std::atomic<Clock::time_point>;

  // For as long as a call that may wait for other ranks lasts.
  class Inside : Pinned {
   public:
    explicit Inside(Since& since) : since_(since) { since_ = Clock::now(); }
    ~Inside() { since_ = Clock::time_point::max(); }

   private:
    Since& since_;
  };

  Watchdog(int rank, double timeout_s, double grace_s = 10);

  void add(std::shared_ptr<cuda::Event> end, std::function<std::string()> describe);
  [[nodiscard]] Inside inside_nccl() { return Inside(call_since_); }
  // Nothing if all have ended.
  std::optional<std::string> oldest();
  std::string complaint(const std::string& transfer) const;

 private:
  struct Started {
    std::shared_ptr<cuda::Event> end;
    std::function<std::string()> describe;
  };

  void watch_transfers(const std::stop_token& stop);
  void watch_calls(const std::stop_token& stop) const;
  void end_if_late(Clock::time_point since, const std::function<std::string()>& describe) const;

  int rank_;
  double timeout_s_, grace_s_;
  Since call_since_ = Clock::time_point::max();
  Since query_since_ = Clock::time_point::max();
  std::mutex mutex_;
  std::deque<Started> started_;
  int64_t ended_ = 0;
  // The second calls nothing of CUDA's, where the first can be held too.
  std::jthread transfers_thread_, calls_thread_;
};

}  // namespace braid::nccl
