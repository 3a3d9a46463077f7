// Plays a schedule against a clock, with unbuffered sends.
#pragma once

#include <functional>

#include "parallel/pipeline/schedule.h"

namespace braid {

struct Playback {
  struct Span {
    Action action;
    double begin, end;
  };

  std::vector<std::vector<Span>> computations;  // one list for each stage
  double length = 0;

  // The fraction of all the stages' time in which they do not compute.
  double idle_share() const;
};

// The time that a computation takes, or that a sent message travels for.
using ActionCost = std::function<double(int stage, const Action& action)>;

// Throws std::logic_error if a message would reach the wrong receive, or a stage would wait for ever.
Playback play(const Schedule& schedule, const ActionCost& cost);

}  // namespace braid
