// A router's balance loss and z-loss. Both are taken for each segment of a sample alone, and count as much as
// the segment has scored tokens. So neither depends on the layout, on the micro-batch size or on packing.
#pragma once

#include <span>
#include <vector>

#include "megatron_core/autograd/pass.h"

namespace braid {

struct RouterLosses {
  double balance = 0;
  double z = 0;
};

// One layer's losses for this rank's tokens of one micro-batch. A segment with no scored token is left out.
class RouterLossTerms {
 public:
  // `logits` is [rows, experts], and `largest` has the experts of each token's largest logits. Every context
  // rank takes part, since a segment may span several.
  RouterLossTerms(Pass& pass, std::vector<float> logits, std::span<const int32_t> largest, int64_t each,
                  bool is_sigmoid);

  // The rows of the segments that count.
  std::vector<Range> counted_rows() const;
  // Returns the losses, each segment's times its scored tokens, as multiples of a power of two. Unless
  // `gradient` is empty, fills it with the logits' gradient of those losses times `factors`.
  RouterLosses evaluate(RouterLosses factors, std::span<float> gradient) const;

 private:
  struct Segment {
    Range rows;  // this rank's
    double length = 0, scored = 0;
    std::span<const float> counts;  // for each expert
  };

  std::vector<Segment> segments() const;

  const Pass& pass_;
  std::vector<float> logits_;
  int64_t experts_, each_;
  bool is_sigmoid_;
  std::vector<float> counts_;  // [the whole micro-batch's segments, experts]
};

}  // namespace braid
