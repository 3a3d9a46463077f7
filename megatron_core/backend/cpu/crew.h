// Threads that help one thread with its loops. Unlike an OpenMP team, a crew never waits for a helper that
// has not begun, so a helper whose core is busy with another process delays nobody.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <thread>
#include <vector>

#include "megatron_core/support/pinned.h"

namespace braid::cpu {

class Crew : Pinned {
 public:
  using Work = std::function<void(int thread)>;

  explicit Crew(int helpers);
  ~Crew();

  // Calls work(0), and returns when that call and the helpers' calls have. Helper i calls work(i), counting
  // from 1, only if it gets there before work(0) returns. So work(0) must leave nothing undone.
  void run(const Work& work);

 private:
  void help(int thread);

  const Work* work_ = nullptr;
  std::atomic<bool> is_ending_ = false;
  std::atomic<int32_t> round_ = 0;  // odd while helpers may join
  std::atomic<int32_t> helping_ = 0;
  std::vector<std::thread> helpers_;
};

}  // namespace braid::cpu
