// A router's balance loss and z-loss. Both are taken for each segment of a sample alone, and count as much as
// the segment has scored tokens. So neither depends on the layout, on the micro-batch size or on packing.
#pragma once

#include "megatron_core/autograd/micro_batch.h"

namespace braid {

struct RouterLosses {
  double balance = 0;
  double z = 0;
};

// What a rank's routers have done in a step. Each number is a multiple of a power of two, so that sums of
// them are exact in any order.
struct RoutingTotals {
  RouterLosses losses;         // over all layers, each segment's times its scored tokens
  std::vector<double> copies;  // [layers, experts]: the tokens that each expert has taken
};

// The losses of one layer for one micro-batch. A segment with no scored token, such as padding, is left out.
struct RouterLossTerms {
  // `logits` is [rows, experts], and `chosen` is [rows, experts for each token].
  RouterLossTerms(const MicroBatch& batch, std::span<const float> logits, std::span<const int32_t> chosen,
                  RouterLosses coefficients, double loss_seed);

  void add_to(RoutingTotals& totals, int64_t layer) const;

  RouterLosses losses;
  std::vector<double> copies;
  std::vector<float> gradient;  // of the logits
};

}  // namespace braid
