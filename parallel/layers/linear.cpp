#include "parallel/layers/linear.h"

#include "parallel/layers/regions.h"

namespace braid {
namespace {

std::vector<Segment> with_suffix(std::vector<Segment> segments, std::string_view suffix) {
  for (Segment& segment : segments) segment.name += suffix;
  return segments;
}

ParameterSpec weight_spec(const LinearShape& shape, Split split) {
  return {.segments = with_suffix(shape.outputs, ".weight"),
          .columns = shape.inputs,
          .split = split,
          .initializer = {.deviation = shape.deviation}};
}

ParameterSpec bias_spec(const LinearShape& shape, Split split) {
  return {
      .segments = with_suffix(shape.outputs, ".bias"), .is_vector = true, .split = split, .decayed = false};
}

}  // namespace

ColumnParallelLinear::ColumnParallelLinear(const LinearShape& shape, const RankGroups& groups)
    : groups_(groups) {
  weights_.weight = &add_parameter(weight_spec(shape, Split::Rows), groups.tensor_share());
  if (shape.bias) weights_.bias = &add_parameter(bias_spec(shape, Split::Rows), groups.tensor_share());
}

Variable ColumnParallelLinear::forward(Pass& pass, const Variable& input) {
  return ops::linear(pass, enter_region(pass, input, groups_), weights_);
}

// The bias rides in rank 0's GEMM and reaches the others through the sum. Every rank sees the whole output
// gradient, with or without sequence parallelism, so the bias gradient is complete on each and needs no
// reduction.
RowParallelLinear::RowParallelLinear(const LinearShape& shape, const RankGroups& groups) : groups_(groups) {
  weights_.weight = &add_parameter(weight_spec(shape, Split::Columns), groups.tensor_share());
  if (shape.bias) weights_.bias = &add_parameter(bias_spec(shape, Split::None), groups.tensor_share());
  weights_.add_bias = groups.tensor().rank() == 0;
}

Variable RowParallelLinear::forward(Pass& pass, const Variable& input) {
  return leave_region(pass, ops::linear(pass, input, weights_), groups_);
}

}  // namespace braid
