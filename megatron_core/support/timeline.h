// What one rank did and when, by the host's clock.
#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "megatron_core/support/pinned.h"

namespace braid {

using Clock = std::chrono::steady_clock;

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// The time for which a wait has lasted, for a deadline. The wait must look at it several times a second.
// After a longer gap the process has been suspended, which is no fault of what it waits for, so the count
// starts again.
class WaitTimer {
 public:
  static constexpr std::chrono::milliseconds kLongestSleep{100};

  double seconds() {
    const Clock::time_point now = Clock::now();
    if (now - std::exchange(last_look_, now) > 5 * kLongestSleep) start_ = now;
    return std::chrono::duration<double>(now - start_).count();
  }

 private:
  Clock::time_point start_ = Clock::now(), last_look_ = start_;
};

struct TimeSpan {
  // A span is a part of a step, an operation of the backend, the start of a transfer, or the wait for one.
  enum class Kind { Part, Operation, Start, Wait };

  std::string name;
  Kind kind = Kind::Part;
  Clock::time_point begin, end;
  // Only for an operation: its matrix FLOPs and bytes, and what Backend::submit_timed has returned.
  double flops = 0, bytes = 0;
  std::function<double()> device_seconds;
};

using Timeline = std::vector<TimeSpan>;

// Records its own lifetime as a span on a timeline. With a null timeline, a Timed does nothing.
class Timed : Pinned {
 public:
  Timed(Timeline* timeline, std::string_view name, TimeSpan::Kind kind = TimeSpan::Kind::Part)
      : timeline_(timeline), index_(timeline != nullptr ? timeline->size() : 0) {
    if (timeline_ != nullptr) timeline_->push_back({std::string(name), kind, Clock::now()});
  }
  ~Timed() {
    if (timeline_ != nullptr) (*timeline_)[index_].end = Clock::now();
  }

 private:
  Timeline* timeline_;
  size_t index_;
};

}  // namespace braid
