// An objective that is a function of whole segments' log-probabilities, such as DPO, in place of the mean
// cross-entropy of tokens.
#pragma once

#include <span>

#include "megatron_core/support/pinned.h"
#include "megatron_core/support/range.h"

namespace braid {

struct ScoredSegment {
  int32_t sample = 0;          // its number in the global batch
  double log_probability = 0;  // summed over the scored tokens
  float weight = 0;
};

class SegmentObjective : Pinned {
 public:
  virtual ~SegmentObjective() = default;
  // Takes a whole micro-batch's segments that have scored tokens, in order. Gives each the weight of its
  // tokens' cross-entropy in the backward pass. All tensor and context ranks of the last stage make the same
  // calls.
  virtual void weigh(std::span<ScoredSegment> segments) = 0;
};

}  // namespace braid
