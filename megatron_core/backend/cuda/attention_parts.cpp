#include "megatron_core/backend/cuda/attention_parts.h"

#include <algorithm>

namespace braid::cuda {

int64_t longest_segment(const std::vector<int32_t>& segment_offsets) {
  int64_t longest = 0;
  for (size_t i = 1; i < segment_offsets.size(); ++i)
    longest = std::max<int64_t>(longest, segment_offsets[i] - segment_offsets[i - 1]);
  return longest;
}

kernel::AttentionBackward part_for_segments(kernel::AttentionBackward op, Range segments) {
  kernel::Attention& forward = op.forward;
  std::vector<int32_t>& offsets = forward.segment_offsets;
  const Range rows{offsets[segments.begin], offsets[segments.end]};
  offsets = std::vector(offsets.begin() + segments.begin, offsets.begin() + segments.end + 1);
  for (int32_t& offset : offsets) offset -= static_cast<int32_t>(rows.begin);
  for (Tensor* tensor :
       {&forward.query, &forward.key, &forward.value, &forward.out, &forward.log_sum_exp, &op.out_gradient,
        &op.query_gradient, &op.key_gradient, &op.value_gradient, &op.sink_terms}) {
    if (*tensor) *tensor = tensor->slice_rows(rows);
  }
  if (forward.dropout.probability > 0)
    forward.dropout.coordinates = forward.dropout.coordinates.slice_rows(rows);
  return op;
}

kernel::AttentionBackward part_for_key_heads(kernel::AttentionBackward op, Range key_heads) {
  kernel::Attention& forward = op.forward;
  const auto times = [](Range range, int64_t factor) {
    return Range{range.begin * factor, range.end * factor};
  };
  const Range heads = times(key_heads, forward.query.columns() / forward.key.columns());
  const auto narrow = [](std::initializer_list<Tensor*> tensors, Range columns) {
    for (Tensor* tensor : tensors) {
      if (*tensor) *tensor = tensor->slice_columns(columns);
    }
  };
  narrow({&forward.query, &forward.out, &op.out_gradient, &op.query_gradient},
         times(heads, forward.head_size));
  narrow({&forward.key, &forward.value, &op.key_gradient, &op.value_gradient},
         times(key_heads, forward.head_size));
  narrow({&op.sink_terms}, heads);
  if (forward.sinks) forward.sinks = forward.sinks.slice_rows(heads);
  if (const int64_t rows = forward.query.rows(); forward.log_sum_exp)
    forward.log_sum_exp =
        forward.log_sum_exp.flat().slice_rows(times(heads, rows)).reshape(rows, heads.size());
  forward.dropout.first += heads.begin;
  return op;
}

}  // namespace braid::cuda
