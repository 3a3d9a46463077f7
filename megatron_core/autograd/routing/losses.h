// A router's balance loss and z-loss. Both are taken for each segment of a sample alone, and count as much as
// the segment has scored tokens. So neither depends on the layout, on the micro-batch size or on packing.
#pragma once

#include "megatron_core/autograd/pass.h"

namespace braid {

// One layer's losses for this rank's tokens of one micro-batch. A segment with no scored token is left out.
class LayerLosses {
 public:
  // `logits` is [rows, experts], and `largest` has the experts of each token's largest logits. Every context
  // rank takes part, since a segment may span several.
  LayerLosses(Pass& pass, const Tensor& logits, const RouterRule& rule, const Tensor& largest);

  // Adds the losses to `totals`, as kernel::RouterLossTerms does. Returns the logits' gradient of the losses
  // times `factors`, or an absent tensor if both factors are 0.
  Tensor evaluate(RouterLosses factors, const Tensor& totals) const;
  // Adds to `copies`, which is fp64 [experts], how often the segments that count have `chosen` each expert.
  void count(const Tensor& chosen, const Tensor& copies) const;

 private:
  Tensor counts_of(const Tensor& chosen) const;

  const Pass& pass_;
  Tensor logits_;
  RouterRule rule_;
  Tensor segments_, counts_;  // of the whole micro-batch, as in kernel::CountChoices
};

}  // namespace braid
