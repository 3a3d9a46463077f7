// One long segment, in tiles of queries and keys. The forward pass merges the tiles' outputs by their
// statistics. The backward pass gives each tile the whole rows' outputs and statistics, and its gradients are
// then terms of the whole ones. All sums are in fp32 and in one order, so the bits repeat.
//
// The library gets copies that are padded with zeros to whole tiles, so a few dense plans serve every length.
// Only the padding's queries see the padding's keys, and those queries have no gradient.
#include "megatron_core/backend/cuda/fused_runner.h"
#include "megatron_core/backend/cuda/kernels.h"

namespace braid::cuda {

class FusedRunner::Tiles {
 public:
  Tiles(FusedRunner& runner, const FusedSlice& slice)
      : runner_(runner), queue_(runner.queue_), square_(slice.shape), rows_(slice.rows) {
    int64_t bytes = 0;
    for_each_tensor([&](Tensor& /*tensor*/, DType dtype, int64_t rows, int64_t columns) {
      bytes += round_up(rows * columns * size_of(dtype), kAlignment);
    });
    std::byte* next = queue_.scratch(Queue::Scratch::Sums, DType::Float32, bytes / 4).address();
    for_each_tensor([&](Tensor& tensor, DType dtype, int64_t rows, int64_t columns) {
      tensor = {{std::shared_ptr<std::byte>(), next}, dtype, rows, columns};
      next += round_up(tensor.bytes(), kAlignment);
    });
  }

  // `statistics` is [heads, rows].
  void forward(const kernel::Attention& op, const Tensor& statistics) const {
    pad(op.key, copies_[kKey]);
    pad(op.value, copies_[kValue]);
    for (int64_t first = 0; first < rows_; first += square_.length) {
      const Range queries = block_at(first, square_.length, rows_), real{0, queries.size()};
      pad(op.query.slice_rows(queries), copies_[kQuery]);
      const std::vector<FusedTile> tiles = tiles_for(square_, first);
      const Tensor out = op.out.slice_rows(queries),
                   total = tiles.size() > 1 ? query_sums_.slice_rows(real) : out;
      const Tensor tile_out = copies_[kOut].slice_rows(real),
                   own_statistics = statistics.slice_columns(queries);
      call(tiles.front(), op, first);
      copy(tile_out, total);
      copy(copies_[kStatistics].slice_columns(real), own_statistics);
      for (const FusedTile& tile : std::span(tiles).subspan(1)) {
        call(tile, op, first);
        merge_attended(queue_, Attended::by_head(total, own_statistics),
                       Attended::by_head(tile_out, copies_[kStatistics]), square_.head_size);
      }
      if (tiles.size() > 1) copy(total, out);
    }
  }

  void backward(const kernel::AttentionBackward& op, const Tensor& statistics) const {
    const kernel::Attention& forward = op.forward;
    pad(forward.key, copies_[kKey]);
    pad(forward.value, copies_[kValue]);
    cuda::run(queue_, kernel::Fill{.out = key_sums_});
    cuda::run(queue_, kernel::Fill{.out = value_sums_});
    for (int64_t first = 0; first < rows_; first += square_.length) {
      const Range queries = block_at(first, square_.length, rows_);
      pad(forward.query.slice_rows(queries), copies_[kQuery]);
      pad(forward.out.slice_rows(queries), copies_[kOut]);
      pad(op.out_gradient.slice_rows(queries), copies_[kOutGradient]);
      pad(statistics.slice_columns(queries), copies_[kStatistics]);
      cuda::run(queue_, kernel::Fill{.out = query_sums_});
      for (const FusedTile& tile : tiles_for(square_, first)) {
        call(tile, forward, first);
        add(copies_[kQueryGradient], query_sums_);
        add(copies_[kKeyGradient], key_sums_.slice_rows(keys_of(tile)));
        add(copies_[kValueGradient], value_sums_.slice_rows(keys_of(tile)));
      }
      copy(query_sums_.slice_rows({0, queries.size()}), op.query_gradient.slice_rows(queries));
    }
    copy(key_sums_.slice_rows({0, rows_}), op.key_gradient);
    copy(value_sums_.slice_rows({0, rows_}), op.value_gradient);
  }

 private:
  static constexpr int64_t kAlignment = 256;

  static Range keys_of(const FusedTile& tile) { return Range{0, tile.shape.keys()}.shifted(tile.first_key); }

  template <class Visit>
  void for_each_tensor(Visit visit) {
    const int64_t side = square_.length, padded = round_up(rows_, side);
    const int64_t width = square_.heads * square_.head_size,
                  key_width = square_.key_heads * square_.head_size;
    for (const Role role : {kQuery, kOut}) visit(copies_[role], square_.dtype, side, width);
    for (const Role role : {kKey, kValue}) visit(copies_[role], square_.dtype, padded, key_width);
    visit(copies_[kStatistics], DType::Float32, square_.heads, side);
    visit(query_sums_, DType::Float32, side, width);
    if (!square_.is_backward) return;
    for (const Role role : {kOutGradient, kQueryGradient}) visit(copies_[role], square_.dtype, side, width);
    for (const Role role : {kKeyGradient, kValueGradient})
      visit(copies_[role], square_.dtype, longest_past(square_) + side, key_width);
    for (Tensor* sums : {&key_sums_, &value_sums_}) visit(*sums, DType::Float32, padded, key_width);
  }

  void copy(const Tensor& in, const Tensor& out) const {
    cuda::run(queue_, kernel::Copy{.in = in, .out = out});
  }
  void pad(const Tensor& in, const Tensor& padded) const {
    if (in.size() < padded.size()) cuda::run(queue_, kernel::Fill{.out = padded});
    copy(in, padded.slice_rows({0, in.rows()}).slice_columns({0, in.columns()}));
  }
  void add(const Tensor& terms, const Tensor& sums) const {
    cuda::run(queue_, kernel::Add{.a = sums, .b = terms.slice_rows({0, sums.rows()}), .out = sums});
  }

  void call(const FusedTile& tile, const kernel::Attention& op, int64_t first_query) const {
    std::vector<Tensor> tensors(copies_.begin(), copies_.end());
    for (const Role role : {kKey, kValue}) tensors[role] = copies_[role].slice_rows(keys_of(tile));
    runner_.call(tile.shape, tensors, op, first_query, tile.first_key);
  }

  FusedRunner& runner_;
  Queue& queue_;
  FusedShape square_;
  int64_t rows_;
  std::array<Tensor, kRoles> copies_;  // the keys and values of the whole segment, and the rest of one tile
  Tensor query_sums_;                  // of the queries' outputs or gradients
  Tensor key_sums_, value_sums_;
};

Attended FusedRunner::run_tiles(const FusedSlice& slice, const kernel::AttentionBackward& op) {
  const Tiles tiles(*this, slice);
  const Tensor statistics = op.forward.log_sum_exp.reshape(slice.shape.heads, slice.rows);
  is_backward_pass(op) ? tiles.backward(op, statistics) : tiles.forward(op.forward, statistics);
  return Attended::by_head(op.forward.out, statistics);
}

void FusedRunner::reserve_tiles(const FusedSlice& slice) { const Tiles tiles(*this, slice); }

}  // namespace braid::cuda
