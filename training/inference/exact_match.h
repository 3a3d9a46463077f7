// Accuracy: how many validation examples a model answers exactly.
#pragma once

#include "training/setup/run.h"

namespace braid {

struct Accuracy {
  int64_t right = 0;
  int64_t asked = 0;

  double share() const { return static_cast<double>(right) / static_cast<double>(asked); }
};

struct ExactMatches {
  Accuracy overall;
  std::map<std::string, Accuracy> by_task;  // in multi-task prompt learning
};

// Each answer is generated greedily up to a special token, and compared as text, ignoring the whitespace
// around it.
ExactMatches count_exact_matches(const Run& run, const WeightSource& weights, Console& console);

}  // namespace braid
