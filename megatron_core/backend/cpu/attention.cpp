// Blocked causal attention. A thread takes one key head of one segment, and walks its queries a block at a
// time. It holds one strip of scores, [block, keys up to the block's end], and never visits the keys past
// that.
#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <cmath>

#include "megatron_core/backend/cpu/kernels.h"

namespace braid::cpu {
namespace {

constexpr int64_t kQueryBlock = 64;
constexpr int64_t kRowPadding = 16;  // score rows are masked to a multiple of this, to keep the vectors whole

struct Matrix {
  float* values;
  int64_t stride;
  bool transposed = false;

  float* row(int64_t index) const { return values + index * stride; }
  Matrix transpose() const { return {values, stride, !transposed}; }
};

struct Product {
  int64_t m, n, k;
  float scale = 1;
  bool accumulate = false;
};

void multiply(Matrix a, Matrix b, Matrix out, Product product) {
  dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', product.m, product.n, product.k,
             product.scale, a.values, a.stride, b.values, b.stride, product.accumulate ? 1 : 0, out.values,
             out.stride);
}

int64_t past_rows(const op::Attention& op) { return op.key.rows() - op.query.rows(); }

int64_t longest_segment(const op::Attention& op) {
  const auto* offsets = op.segment_offsets.row<int32_t>(0);
  int64_t longest = 0;
  for (int64_t i = 1; i < op.segment_offsets.size(); ++i) {
    longest = std::max<int64_t>(longest, offsets[i] - offsets[i - 1]);
  }
  return longest;
}

// One iteration for each key head of each segment. A buffer holds a head's keys, or a strip of scores.
Loop key_head_loop(const op::Attention& op, int buffers) {
  const int64_t length = round_up(past_rows(op) + longest_segment(op), kRowPadding);
  return {.count = (op.segment_offsets.size() - 1) * (op.key.columns() / op.head_size),
          .cost = length * length,
          .buffers = buffers,
          .buffer_size = length * std::max(op.head_size, kQueryBlock)};
}

// One iteration's keys and values, and the scores of the current block of queries against them.
class KeyHead {
 public:
  static constexpr int kBuffers = 5;

  KeyHead(const op::Attention& op, const Worker& worker, int64_t iteration) : op_(op), worker_(worker) {
    const int64_t key_heads = op.key.columns() / op.head_size;
    const int64_t group = op.query.columns() / op.key.columns();
    const auto* offsets = op.segment_offsets.row<int32_t>(iteration / key_heads);
    const int64_t head = iteration % key_heads;
    rows = {offsets[0], offsets[1]};
    columns = columns_of(head);
    query_heads_ = {head * group, (head + 1) * group};
    keys = {worker.buffer(0), op.head_size};
    values = {worker.buffer(1), op.head_size};
    queries = {worker.buffer(2), op.head_size};
    const Range key_rows{rows.begin, rows.end + past_rows(op)};
    worker.load_block(op.key, key_rows, columns, keys.values);
    worker.load_block(op.value, key_rows, columns, values.values);
  }

  Range columns_of(int64_t head) const { return {head * op_.head_size, (head + 1) * op_.head_size}; }
  float scale() const { return 1 / std::sqrt(static_cast<float>(op_.head_size)); }

  // Calls body(head, block of tensor rows, visible keys) with `queries` and the masked `scores` filled in.
  template <class Body>
  void for_query_blocks(Body body) {
    for (int64_t head = query_heads_.begin; head < query_heads_.end; ++head) {
      for (int64_t first = rows.begin; first < rows.end; first += kQueryBlock) {
        const Range block = block_at(first, kQueryBlock, rows.end);
        const int64_t visible = visible_to(block.end - 1);
        scores = {worker_.buffer(3), round_up(visible, kRowPadding)};
        worker_.load_block(op_.query, block, columns_of(head), queries.values);
        multiply(queries, keys.transpose(), scores, {block.size(), visible, op_.head_size, scale()});
        for (int64_t i = 0; i < block.size(); ++i) {
          float* row = scores.row(i);
          const int64_t length = padded_length(block.begin + i);
          std::fill(row + visible_to(block.begin + i), row + length, -INFINITY);
          std::fill(row + length, row + scores.stride, 0.F);
        }
        body(head, block, visible);
      }
    }
  }

  int64_t visible_to(int64_t row) const { return past_rows(op_) + row - rows.begin + 1; }
  // How many scores of a tensor row go through the softmax. Those after them are zero already.
  int64_t padded_length(int64_t row) const { return round_up(visible_to(row), kRowPadding); }

  // The dropout factors for those scores, or null without dropout.
  const float* dropout_mask(int64_t head, int64_t row) const {
    const op::DropoutMask& dropout = op_.dropout;
    if (dropout.probability == 0) return nullptr;
    const auto* place = dropout.coordinates.row<int32_t>(row);
    const int64_t first_key = dropout.coordinates.row<int32_t>(rows.begin)[1];
    float* mask = worker_.buffer(4);
    fill_dropout_mask(
        dropout.key, {.sample = place[0], .head = dropout.first + head, .row = place[1], .column = first_key},
        dropout.probability, {mask, mask + padded_length(row)});
    return mask;
  }

  Range rows, columns;
  Matrix keys{}, values{}, queries{}, scores{};

 private:
  const op::Attention& op_;
  const Worker& worker_;
  Range query_heads_;
};

}  // namespace

void run(Team& team, const op::Attention& op) {
  team.share(key_head_loop(op, KeyHead::kBuffers), [&](const Worker& worker, int64_t iteration) {
    const VectorKernels& kernels = worker.kernels;
    KeyHead tile(op, worker, iteration);
    tile.for_query_blocks([&](int64_t head, Range block, int64_t visible) {
      for (int64_t row = block.begin; row < block.end; ++row) {
        float* scores = tile.scores.row(row - block.begin);
        const int64_t length = tile.padded_length(row);
        const float maximum = kernels.maximum(scores, length);
        const float sum = kernels.exponentiate(scores, maximum, 1, scores, length);
        kernels.scale(scores, 1 / sum, scores, length);
        if (const float* mask = tile.dropout_mask(head, row)) kernels.multiply(scores, mask, scores, length);
        op.log_sum_exp.row<float>(row)[head] = maximum + std::log(sum);
      }
      const Matrix out = tile.queries;
      multiply(tile.scores, tile.values, out, {block.size(), op.head_size, visible});
      worker.store_block(out.values, op.out, block, tile.columns_of(head));
    });
  });
}

void run(Team& team, const op::AttentionBackward& op) {
  const op::Attention& forward = op.forward;
  const int64_t size = forward.head_size;
  team.share(key_head_loop(forward, KeyHead::kBuffers + 4), [&](const Worker& worker, int64_t iteration) {
    const VectorKernels& kernels = worker.kernels;
    KeyHead tile(forward, worker, iteration);
    const Matrix key_gradient{worker.buffer(KeyHead::kBuffers), size};
    const Matrix value_gradient{worker.buffer(KeyHead::kBuffers + 1), size};
    const Matrix out_gradient{worker.buffer(KeyHead::kBuffers + 2), size};
    std::fill_n(key_gradient.values, tile.rows.size() * size, 0.F);
    std::fill_n(value_gradient.values, tile.rows.size() * size, 0.F);

    tile.for_query_blocks([&](int64_t head, Range block, int64_t visible) {
      const Matrix score_gradient{worker.buffer(KeyHead::kBuffers + 3), tile.scores.stride};
      worker.load_block(op.out_gradient, block, tile.columns_of(head), out_gradient.values);
      multiply(out_gradient, tile.values.transpose(), score_gradient, {block.size(), visible, size});
      for (int64_t row = block.begin; row < block.end; ++row) {
        float* probability = tile.scores.row(row - block.begin);
        float* gradient = score_gradient.row(row - block.begin);
        const int64_t length = tile.padded_length(row);
        const float* mask = tile.dropout_mask(head, row);
        std::fill(gradient + tile.visible_to(row), gradient + score_gradient.stride, 0.F);
        kernels.exponentiate(probability, forward.log_sum_exp.row<float>(row)[head], 1, probability, length);
        if (mask != nullptr) kernels.multiply(gradient, mask, gradient, length);
        kernels.softmax_backward(probability, kernels.dot(probability, gradient, length), gradient, length);
        if (mask != nullptr) kernels.multiply(probability, mask, probability, length);
      }
      multiply(tile.scores.transpose(), out_gradient, value_gradient, {visible, size, block.size(), 1, true});
      multiply(score_gradient.transpose(), tile.queries, key_gradient,
               {visible, size, block.size(), tile.scale(), true});
      const Matrix query_gradient = tile.queries;
      multiply(score_gradient, tile.keys, query_gradient, {block.size(), size, visible, tile.scale()});
      worker.store_block(query_gradient.values, op.query_gradient, block, tile.columns_of(head));
    });
    worker.store_block(key_gradient.values, op.key_gradient, tile.rows, tile.columns);
    worker.store_block(value_gradient.values, op.value_gradient, tile.rows, tile.columns);
  });
}

}  // namespace braid::cpu
