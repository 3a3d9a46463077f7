// Linear layers split over tensor ranks. A column-parallel one opens a region and a row-parallel one closes
// it.
#pragma once

#include "megatron_core/autograd/ops.h"
#include "megatron_core/module/module.h"
#include "parallel/rank_context.h"

namespace braid {

struct LinearShape {
  std::vector<Segment> outputs;  // each one's name, without ".weight", and its number of features
  int64_t inputs = 0;
  bool bias = false;
  float deviation = 0;
};

// Each rank computes its share of every output.
class ColumnParallelLinear final : public Module {
 public:
  ColumnParallelLinear(const LinearShape& shape, const RankGroups& groups);
  Variable forward(Pass& pass, const Variable& input) override;

 private:
  const RankGroups& groups_;
  ops::LinearWeights weights_;
};

// Each rank takes its share of the inputs.
class RowParallelLinear final : public Module {
 public:
  RowParallelLinear(const LinearShape& shape, const RankGroups& groups);
  Variable forward(Pass& pass, const Variable& input) override;

 private:
  const RankGroups& groups_;
  ops::LinearWeights weights_;
};

}  // namespace braid
