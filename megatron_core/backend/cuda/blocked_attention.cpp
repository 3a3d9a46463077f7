#include "megatron_core/backend/cuda/blocked_attention.h"

#include <algorithm>
#include <cmath>

#include "megatron_core/backend/cuda/kernels.h"

namespace braid::cuda {
namespace {

constexpr int64_t kQueryBlock = 256;
constexpr int64_t kStripAlignment = 8;

int64_t past_of(const kernel::Attention& op) { return op.key.rows() - op.query.rows(); }

// A block of a segment's queries, in one query head for each key head. Each matrix product is batched
// over the key heads.
class QueryBlock {
 public:
  QueryBlock(const kernel::Attention& op, Matmul& matmul, Range segment, Range rows, int64_t member)
      : op_(op),
        matmul_(matmul),
        segment_(segment),
        rows_(rows),
        member_(member),
        keys_{segment.begin, rows.end + past_of(op)},
        heads_(op.key.columns() / op.head_size),
        group_(op.query.columns() / op.key.columns()) {
    keys_.begin += op.rules.first_key((keys_.size() - rows.size()) / kQueryBlock * kQueryBlock);
  }

  // Computes the scores, and returns them with room for the softmax and, in a backward pass, its gradients.
  ScoreStrip score(Queue& queue, const kernel::AttentionBackward* backward_pass) const {
    const bool backward = backward_pass != nullptr;
    const int64_t rows = heads_ * rows_.size();
    const int64_t stride = round_up(keys_.size(), kStripAlignment);
    const Tensor room =
        queue.scratch(Queue::Scratch::Strips, DType::Float32, (backward ? 4 : 2) * rows, stride);
    const auto strip = [&](int64_t number, DType dtype) {
      const Tensor whole({std::shared_ptr<std::byte>(), room.address(number * rows)}, dtype, rows, stride);
      return whole.slice_columns({0, keys_.size()});
    };
    ScoreStrip strips{.scores = strip(0, DType::Float32),
                      .probabilities = strip(1, op_.query.dtype()),
                      .queries = rows_.size(),
                      .first_visible = keys_.size() - rows_.size() + 1,
                      .dropout = op_.dropout,
                      .first_query = rows_.begin - segment_.begin,
                      .head_step = group_,
                      .first_key = keys_.begin - segment_.begin,
                      .rules = op_.rules};
    if (backward) {
      strips.probability_gradient = strip(2, DType::Float32);
      strips.score_gradient = strip(3, op_.query.dtype());
    }
    if (op_.sinks) {
      const Range heads{member_, op_.sinks.size()};
      strips.sinks = op_.sinks.slice_rows(heads);
      if (backward) strips.sink_terms = backward_pass->sink_terms.slice_rows(rows_).slice_columns(heads);
    }
    strips.dropout.first += member_;
    if (op_.dropout.probability > 0)
      strips.dropout.coordinates = op_.dropout.coordinates.slice_rows(segment_);
    against_keys(op_.query, op_.key, strips.scores, op_.scale());
    return strips;
  }

  // strip[query, key] = factor * by_query[query] . by_key[key]
  void against_keys(const Tensor& by_query, const Tensor& by_key, const Tensor& strip, float factor) const {
    matmul_.run({.a = queries_of(by_query),
                 .b = keys_of(by_key),
                 .out = first_of(strip),
                 .transpose_b = true,
                 .scale = factor},
                {heads_, query_step(), op_.head_size, step_of(strip)});
  }
  // by_query[query] = factor * the sum over keys of strip[query, key] by_key[key]
  void over_keys(const Tensor& strip, const Tensor& by_key, const Tensor& by_query, float factor) const {
    matmul_.run_with_zero_tail(
        {.a = first_of(strip), .b = keys_of(by_key), .out = queries_of(by_query), .scale = factor},
        {heads_, step_of(strip), op_.head_size, query_step()});
  }
  // sums[head, key] += factor * the sum over queries of strip[query, key] by_query[query]
  void onto_keys(const Tensor& strip, const Tensor& by_query, const Tensor& sums, float factor) const {
    matmul_.run({.a = first_of(strip),
                 .b = queries_of(by_query),
                 .out = keys_of(sums),
                 .transpose_a = true,
                 .accumulate = true,
                 .scale = factor},
                {heads_, step_of(strip), query_step(), op_.head_size});
  }

 private:
  Tensor queries_of(const Tensor& tensor) const {
    return tensor.slice_rows(rows_).slice_columns(Range{0, op_.head_size}.shifted(member_ * op_.head_size));
  }
  Tensor keys_of(const Tensor& tensor) const {
    return tensor.slice_rows(keys_).slice_columns({0, op_.head_size});
  }
  Tensor first_of(const Tensor& strip) const { return strip.slice_rows({0, rows_.size()}); }
  int64_t query_step() const { return group_ * op_.head_size; }
  int64_t step_of(const Tensor& strip) const { return rows_.size() * strip.stride(); }

  const kernel::Attention& op_;
  Matmul& matmul_;
  Range segment_, rows_;
  int64_t member_;  // which of the query heads that share a key head
  Range keys_;
  int64_t heads_, group_;
};

// Blocks begin at fixed places in the sequence, so a query meets the same strip of keys after any past. A
// segment's last block, which sees the most keys, comes first, so that the scratch memory grows at once.
template <class Body>
void for_query_blocks(const kernel::Attention& op, Matmul& matmul, Body body) {
  for (size_t i = 1; i < op.segment_offsets.size(); ++i) {
    const Range segment{op.segment_offsets[i - 1], op.segment_offsets[i]};
    const int64_t start = segment.begin - past_of(op);
    for (int64_t end = start + round_up(segment.end - start, kQueryBlock); end > segment.begin;
         end -= kQueryBlock) {
      for (int64_t member = 0; member < op.query.columns() / op.key.columns(); ++member)
        body(QueryBlock(op, matmul, segment, overlap({end - kQueryBlock, end}, segment), member));
    }
  }
}

// The floats in the strips of one key head, for a backward pass over segments of up to this many keys.
int64_t strip_floats(int64_t keys) {
  return 4 * std::min(keys, kQueryBlock) * round_up(keys, kStripAlignment);
}

int64_t key_heads_at_once(int64_t keys, int64_t scratch_bytes) {
  return std::max<int64_t>(
      1, scratch_bytes / size_of(DType::Float32) / std::max<int64_t>(1, strip_floats(keys)));
}

// Calls `body` for groups of the key heads, whose strips each fit in the scratch memory.
template <class Body>
void for_head_groups(const kernel::AttentionBackward& op, int64_t scratch_bytes, Body body) {
  const int64_t heads = op.forward.key.columns() / op.forward.head_size;
  const int64_t at_once =
      key_heads_at_once(past_of(op.forward) + longest_segment(op.forward.segment_offsets), scratch_bytes);
  for (int64_t first = 0; first < heads; first += at_once)
    body(part_for_key_heads(op, block_at(first, at_once, heads)));
}

void attend_in_blocks(Queue& queue, Matmul& matmul, const kernel::Attention& op) {
  for_query_blocks(op, matmul, [&](const QueryBlock& block) {
    const ScoreStrip strips = block.score(queue, nullptr);
    run(queue, strips);
    block.over_keys(strips.probabilities, op.value, op.out, 1);
  });
}

void find_gradients(Queue& queue, Matmul& matmul, const kernel::AttentionBackward& op) {
  const kernel::Attention& forward = op.forward;
  const int64_t rows = forward.key.rows();
  const Tensor sums = queue.scratch(Queue::Scratch::Sums, DType::Float32, 2 * rows, forward.key.columns());
  const Tensor key_sums = sums.slice_rows({0, rows});
  const Tensor value_sums = sums.slice_rows({rows, 2 * rows});
  run(queue, kernel::Fill{.out = sums});
  for_query_blocks(forward, matmul, [&](const QueryBlock& block) {
    const ScoreStrip strips = block.score(queue, &op);
    block.against_keys(op.out_gradient, forward.value, strips.probability_gradient, 1);
    run(queue, strips);
    block.onto_keys(strips.probabilities, op.out_gradient, value_sums, 1);
    block.onto_keys(strips.score_gradient, forward.query, key_sums, op.forward.scale());
    block.over_keys(strips.score_gradient, forward.key, op.query_gradient, op.forward.scale());
  });
  run(queue, kernel::Copy{.in = key_sums, .out = op.key_gradient});
  run(queue, kernel::Copy{.in = value_sums, .out = op.value_gradient});
}

}  // namespace

void run_blocked(Queue& queue, Matmul& matmul, const kernel::Attention& op, int64_t scratch_bytes) {
  for_head_groups({op}, scratch_bytes,
                  [&](const auto& part) { attend_in_blocks(queue, matmul, part.forward); });
}

void run_blocked(Queue& queue, Matmul& matmul, const kernel::AttentionBackward& op, int64_t scratch_bytes) {
  for_head_groups(op, scratch_bytes, [&](const auto& part) { find_gradients(queue, matmul, part); });
}

void reserve_for_blocked(Queue& queue, const AttentionLoad& load, int64_t scratch_bytes) {
  const int64_t heads = std::min(load.key_heads, key_heads_at_once(load.longest, scratch_bytes));
  queue.scratch(Queue::Scratch::Strips, DType::Float32, heads, strip_floats(load.longest));
  queue.scratch(Queue::Scratch::Sums, DType::Float32,
                2 * std::max<int64_t>(1, load.whole_samples) * load.longest, heads * load.head_size);
}

}  // namespace braid::cuda
