// The transfers that a rank has queued on its GPU and has not yet seen end.
#pragma once

#include <deque>
#include <mutex>
#include <optional>
#include <thread>

#include "megatron_core/backend/cuda/queue.h"

namespace braid::nccl {

// A rank that waits to read checks its own deadline. But it can also be held inside CUDA or NCCL, as when the
// queue of launches is full. Nothing gets it out of there, so some seconds after the deadline a thread ends
// the process.
class Watchdog : Pinned {
 public:
  Watchdog(int rank, double timeout_s, double grace_s = 10);

  void add(std::shared_ptr<cuda::Event> end, std::function<std::string()> describe);
  // Nothing if all have ended.
  std::optional<std::string> oldest();
  std::string complaint(const std::string& transfer) const;

 private:
  struct Started {
    std::shared_ptr<cuda::Event> end;
    std::function<std::string()> describe;
  };

  void watch(const std::stop_token& stop, double grace_s);

  int rank_;
  double timeout_s_;
  std::mutex mutex_;
  std::deque<Started> started_;
  int64_t ended_ = 0;
  std::jthread thread_;
};

}  // namespace braid::nccl
