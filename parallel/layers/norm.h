// LayerNorm and RMSNorm as modules. Their weights are replicated over tensor ranks.
#pragma once

#include "megatron_core/autograd/ops.h"
#include "megatron_core/module/module.h"
#include "parallel/rank_context.h"

namespace braid {

struct NormShape {
  std::string name;
  int64_t width = 0;
  NormKind kind = NormKind::Layer;
  float epsilon = 0;
  bool bias = false;
  bool per_head = false;       // the norm runs inside a tensor-parallel region, on this rank's heads
  bool zero_centered = false;  // the gain is 1 + weight
};

class Norm final : public Module {
 public:
  Norm(const NormShape& shape, const RankGroups& groups);

  Variable forward(Pass& pass, const Variable& input) override { return ops::norm(pass, input, weights_); }
  // The weights are exposed for the operations that fuse a norm with something else.
  const ops::NormWeights& weights() const { return weights_; }

 private:
  ops::NormWeights weights_;
};

}  // namespace braid
