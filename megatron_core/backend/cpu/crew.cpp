#include "megatron_core/backend/cpu/crew.h"

#include <hwy/cache_control.h>

#include <chrono>

namespace braid::cpu {
namespace {

// Polling bridges the gap between two operations. After the usual gap it yields, in case the awaited thread
// shares this core. A longer wait means that the other thread is not running, and sleeping lets the system
// move it here.
int32_t await_change(const std::atomic<int32_t>& value, int32_t old) {
  constexpr std::chrono::microseconds kUsualGap{20}, kLongestSpin{150};
  const auto start = std::chrono::steady_clock::now();
  const auto goes_on = [&](auto longest) {
    return value == old && std::chrono::steady_clock::now() - start < longest;
  };
  while (goes_on(kUsualGap)) hwy::Pause();
  while (goes_on(kLongestSpin)) std::this_thread::yield();
  value.wait(old);
  return value;
}

}  // namespace

Crew::Crew(int helpers) {
  for (int thread = 1; thread <= helpers; ++thread) helpers_.emplace_back([this, thread] { help(thread); });
}

Crew::~Crew() {
  is_ending_ = true;
  round_ += 2;
  round_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void Crew::run(const Work& work) {
  work_ = &work;
  ++round_;
  round_.notify_all();
  // Helpers may be reading this thread's stack, so an exception must not unwind it.
  [&]() noexcept { work(0); }();
  ++round_;
  for (int32_t left = helping_; left != 0;) left = await_change(helping_, left);
}

// A helper counts itself in before it looks at the round again, and `run` closes the round before it looks at
// the count. So either the helper sees a closed round, or `run` waits for it.
void Crew::help(int thread) {
  for (int32_t round = 0; !is_ending_; round = await_change(round_, round)) {
    if (round % 2 == 0) continue;
    ++helping_;
    if (round_ == round) (*work_)(thread);
    if (--helping_ == 0) helping_.notify_one();
  }
}

}  // namespace braid::cpu
