// Linear layers split over tensor ranks. A column-parallel layer opens a tensor-parallel region, and a
// row-parallel layer closes the region.
#pragma once

#include <algorithm>

#include "megatron_core/autograd/ops.h"
#include "megatron_core/module/module.h"
#include "parallel/rank_context.h"

namespace braid {

// What an output of a linear layer is for. Adapters choose their targets by role, whatever names a model
// gives to its layers.
// QueryKeyValue is one output that has all three for each head.
enum class LinearRole {
  Other,
  Query,
  Key,
  Value,
  AttentionOutput,
  Gate,
  Up,
  Down,
  OutputLayer,
  QueryKeyValue,
  Router
};

struct LinearShape {
  std::vector<Segment> outputs;  // each output's name, without ".weight", and its number of features
  int64_t inputs = 0;
  bool bias = false;
  float deviation = 0;
  std::vector<LinearRole> roles;  // one role for each output; if empty, every role is Other
  // For a layer of routed experts, their numbers. `outputs` and `roles` then list each expert's in turn, and
  // the layer runs on expert rows.
  Range experts;

  int64_t stacked() const { return std::max<int64_t>(1, experts.size()); }
  // The outputs of one expert, or all outputs of any other layer.
  int64_t fused_outputs() const { return std::ssize(outputs) / stacked(); }
  // The name of the first output of each expert, or of any other layer.
  std::vector<std::string> fused_names() const;
};

// One rank's GEMM of a split layer, inside the tensor-parallel region. An adapter takes this module's slot,
// and so shares the layer's collectives and needs none of its own.
class LinearShard final : public Module {
 public:
  // The weights belong to another module. `is_exact` is that of the rank's groups.
  LinearShard(LinearShape shape, const ops::LinearWeights& weights, bool is_exact = false)
      : shape_(std::move(shape)), weights_(weights), is_exact_(is_exact) {}

  Variable forward(Pass& pass, const Variable& input) override { return ops::linear(pass, input, weights_); }

  const LinearShape& shape() const { return shape_; }
  const ops::LinearWeights& weights() const { return weights_; }
  // True in a column-parallel layer. A row-parallel layer splits its inputs instead, and its output is this
  // rank's term of a sum, or in exact mode the whole sum.
  bool splits_outputs() const { return weights_.weight->spec().split == Split::Rows; }
  // True in a ResidentLinear, which splits nothing, and sees only the rank's resident rows.
  // This rank's share of the layer, and of any parameter that is split like it.
  Share share(const RankGroups& groups) const { return groups.share_of(weights_.weight->spec()); }
  bool is_whole() const {
    return weights_.weight->spec().split == Split::None && !weights_.weight->spec().in_region;
  }
  // The column of this rank's result at which its part of the named output begins. In a stack, name an
  // output of the first expert.
  int64_t first_column_of(const std::string& output) const;

  // Both methods complete the spec of an adapter's parameter that runs along the layer's outputs, or along
  // its inputs. If the layer splits that dimension, the parameter is split the same way. Otherwise the
  // parameter is replicated, and each rank computes one term of its gradient, or in exact mode all of it.
  // For a stack, the spec must have each expert's segments.
  ParameterSpec along_outputs(ParameterSpec spec) const;
  ParameterSpec along_inputs(ParameterSpec spec) const;
  // The sum of squares of each whole row of a matrix that is split like the weight. `rows` is fp32.
  Tensor row_squares(Pass& pass, const Tensor& rows, const RankGroups& groups) const;

 private:
  LinearShape shape_;
  ops::LinearWeights weights_;
  bool is_exact_;
};

// Each rank computes its share of every output.
class ColumnParallelLinear final : public Module {
 public:
  ColumnParallelLinear(const LinearShape& shape, const RankGroups& groups);
  Variable forward(Pass& pass, const Variable& input) override;

 private:
  const RankGroups& groups_;
  Child* shard_;
};

// Each rank takes its share of the inputs.
class RowParallelLinear final : public Module {
 public:
  RowParallelLinear(const LinearShape& shape, const RankGroups& groups);
  Variable forward(Pass& pass, const Variable& input) override;

 private:
  const RankGroups& groups_;
  Child* shard_;
};

// A layer whose input and output both stay inside a tensor-parallel region, for a module that enters and
// leaves the region itself. Split by rows it is the GEMM of a column-parallel layer, and by columns that of a
// row-parallel one. Unsplit, it gives fp32 outputs, the same on every tensor rank.
class RegionLinear final : public Module {
 public:
  RegionLinear(const LinearShape& shape, Split split, const RankGroups& groups);
  Variable forward(Pass& pass, const Variable& input) override { return (*shard_)(pass, input); }

 private:
  Child* shard_;
};

// A small layer that every tensor rank holds whole, for use outside the tensor-parallel regions.
class ReplicatedLinear final : public Module {
 public:
  ReplicatedLinear(const LinearShape& shape, const RankGroups& groups);
  Variable forward(Pass& pass, const Variable& input) override { return ops::linear(pass, input, weights_); }

 private:
  ops::LinearWeights weights_;
};

// A ReplicatedLinear that adapters can target.
class ResidentLinear final : public Module {
 public:
  ResidentLinear(const LinearShape& shape, const RankGroups& groups);
  Variable forward(Pass& pass, const Variable& input) override { return (*shard_)(pass, input); }

 private:
  Child* shard_;
};

}  // namespace braid
