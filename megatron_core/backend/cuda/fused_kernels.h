// The kernels that run between the calls of fused attention.
#pragma once

#include "megatron_core/backend/cuda/fused_attention.h"

namespace braid::cuda {

// An output of attention over some of the keys, and for each of its rows and heads the log of the sum of the
// exponentials of those keys' scores.
struct Attended {
  Tensor out;  // [rows, heads * head size]; absent for keys whose values are zero
  float* statistics = nullptr;
  // Of the statistics, for rows that come in segments of `length`.
  int64_t segment_stride = 0, head_stride = 0, row_stride = 0, length = 1;

  // Statistics in the order that a call of this shape gives them.
  static Attended of_call(const FusedShape& shape, const Tensor& out, const Tensor& statistics) {
    const auto strides = shape.layout_of(kStatistics).strides;
    return {out, statistics.row<float>(0), strides[0], strides[1], strides[2], shape.length};
  }
  // `statistics` is [heads, rows].
  static Attended by_head(const Tensor& out, const Tensor& statistics) {
    return {out, statistics.row<float>(0), 0, statistics.stride(), 1, statistics.columns()};
  }
  static Attended of_sinks(const Tensor& sinks) { return {{}, sinks.row<float>(0), 0, 1}; }
};

// Makes `total` the attention over its own keys and those of `more`.
void merge_attended(Queue& queue, const Attended& total, const Attended& more, int64_t head_size);

// Writes the operation's `sink_terms`. `attended` has the sinks among its keys.
void find_sink_terms(Queue& queue, const Attended& attended, const kernel::AttentionBackward& op);

// Writes the call's mask, with the bits that every other path gives. `op` has the call's segments and heads.
// A tile's first query and key are places in its one segment.
void draw_mask(Queue& queue, const FusedCall& call, const kernel::Attention& op, int64_t first_query,
               int64_t first_key);

}  // namespace braid::cuda
