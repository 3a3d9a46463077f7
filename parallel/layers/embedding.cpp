#include "parallel/layers/embedding.h"

#include <algorithm>

#include "megatron_core/autograd/ops.h"
#include "parallel/layers/regions.h"

namespace braid {
namespace {

// A lookup gives zeros for a row that the rank lacks, so an index past every rank's rows has to be caught
// here. A virtual token is meant to look up zeros, to which its prompt is added.
void require_indices(const std::vector<int32_t>& indices, const Parameter& table) {
  const int64_t rows = table.spec().segments.front().rows;
  const int32_t most = std::ranges::max(indices);
  require(most < rows, "{} has {} rows, and the batch asks for row {}", table.name(), rows, most);
}

// The table's gradient is sparse unless the table is tied: a tied output layer gives every row a gradient.
ParameterSpec input_table(const TableShape& shape) {
  ParameterSpec spec = vocabulary_table(shape);
  spec.sparse = shape.tie_group.empty() && shape.may_be_sparse;
  return spec;
}

}  // namespace

ParameterSpec vocabulary_table(const TableShape& shape) {
  return {.segments = {{shape.name, shape.rows}},
          .columns = shape.width,
          .split = Split::Rows,
          .tie_group = shape.tie_group,
          .read_in_backward = false,
          .initializer = {.deviation = shape.deviation}};
}

VocabParallelEmbedding::VocabParallelEmbedding(const TableShape& shape, const RankGroups& groups)
    : groups_(groups),
      table_(add_parameter(input_table(shape), groups.tensor_share())),
      scale_(shape.scale) {}

Variable VocabParallelEmbedding::forward(Pass& pass, const Variable& /*input*/) {
  require_indices(pass.host_batch().ids, table_);
  const Variable rows = leave_region(pass, ops::embedding(pass, table_, pass.batch().ids), groups_);
  return ops::scale(pass, rows, rounded_to(pass.options().dtype, scale_));
}

PositionEmbedding::PositionEmbedding(const TableShape& shape, const RankGroups& groups)
    : groups_(groups),
      table_(add_parameter({.segments = {{shape.name, shape.rows}},
                            .columns = shape.width,
                            .partial_gradient = groups.sequence_parallel(),
                            .read_in_backward = false,
                            .initializer = {.deviation = shape.deviation}},
                           groups.tensor_share())) {}

Variable PositionEmbedding::forward(Pass& pass, const Variable& /*input*/) {
  require_indices(pass.host_batch().positions, table_);
  const Tensor& positions = pass.batch().positions;
  return ops::embedding(pass, table_, positions.slice_rows(groups_.resident_rows(positions.rows())));
}

}  // namespace braid
