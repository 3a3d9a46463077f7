#include "megatron_core/backend/cuda/fused_slices.h"

#include <algorithm>
#include <bit>
#include <optional>

namespace braid::cuda {
namespace {

constexpr int64_t kLongBucket = 2048;
constexpr int64_t kMostSegments = 64;  // in a ragged call
constexpr int64_t kLongestTile = 16384;
// Each tile's results are read again and added up, which would cost shorter tiles too much of their time.
constexpr int64_t kLongTile = 4096;

bool is_of_keys(int role) {
  return role == kKey || role == kValue || role == kKeyGradient || role == kValueGradient;
}

// An upper bound, which the tests hold against cuDNN's own figure. Each head has 16-bit gradients of its
// padded scores, a query gradient in fp32, key and value gradients in 16 bits, and one sum for each query.
int64_t backward_workspace(const FusedShape& shape) {
  constexpr int64_t kBookkeeping = 64 << 10;
  const int64_t queries = round_up(shape.length, kScoreTile), keys = shape.past + queries;
  const int64_t of_head = 2 * queries * keys + 4 * (queries + keys) * shape.head_size + 4 * queries;
  return shape.batch * shape.heads * of_head + shape.mask_bytes() + kBookkeeping;
}

class SliceCutter {
 public:
  SliceCutter(const FusedShape& whole, FusedForm form, const std::vector<int32_t>& offsets, int64_t bytes)
      : whole_(whole), form_(form), offsets_(offsets), bytes_(bytes) {}

  FusedSlice slice_from(int64_t first) const {
    const std::optional<FusedShape> alone = with_most_heads(sized(1, length_of(first)));
    if (!alone) return slice(FusedForm::Tiled, square_tile(length_of(first)), {first, first + 1});
    if (form_ == FusedForm::Dense) return dense_run(first, *alone);
    return form_ == FusedForm::Ragged ? ragged_run(first, *alone) : run_without_spares(first, *alone);
  }

 private:
  int64_t segments() const { return std::ssize(offsets_) - 1; }
  int64_t length_of(int64_t segment) const { return offsets_[segment + 1] - offsets_[segment]; }
  bool fits(const FusedShape& shape) const { return backward_workspace(shape) <= bytes_; }
  FusedSlice slice(FusedForm form, const FusedShape& shape, Range run) const {
    return {form, shape, run, offsets_[run.end] - offsets_[run.begin]};
  }

  FusedShape sized(int64_t batch, int64_t length) const {
    FusedShape shape = whole_;
    shape.batch = batch;
    shape.length = whole_.is_ragged ? length_bucket(length) : length;
    return shape;
  }

  FusedShape with_heads(FusedShape shape, int64_t key_heads) const {
    shape.key_heads = key_heads;
    shape.heads = whole_.heads / whole_.key_heads * key_heads;
    return shape;
  }

  // Equal groups of heads share one plan.
  std::optional<FusedShape> with_most_heads(const FusedShape& shape) const {
    for (int64_t key_heads = whole_.key_heads; key_heads > 0; --key_heads) {
      if (whole_.key_heads % key_heads == 0 && fits(with_heads(shape, key_heads)))
        return with_heads(shape, key_heads);
    }
    return std::nullopt;
  }

  // Dense slices divide the batch equally, so that they all share one plan.
  FusedSlice dense_run(int64_t first, const FusedShape& alone) const {
    int64_t batch = segments();
    while (batch > 1 && (segments() % batch != 0 || !fits(sized(batch, alone.length)))) --batch;
    return slice(form_, batch > 1 ? sized(batch, alone.length) : alone, {first, first + batch});
  }

  // A run is padded only to its own longest segment. Its plan has as many segments as fit at that length.
  FusedSlice ragged_run(int64_t first, const FusedShape& alone) const {
    int64_t count = 1, longest = length_of(first);
    for (; first + count < segments() && count < kMostSegments; ++count) {
      const int64_t with_next = std::max(longest, length_of(first + count));
      if (!fits(sized(count + 1, with_next))) break;
      longest = with_next;
    }
    int64_t batch = kMostSegments;
    while (batch > 1 && !fits(sized(batch, longest))) --batch;
    return slice(form_, batch > 1 ? sized(batch, longest) : alone, {first, first + count});
  }

  FusedSlice run_without_spares(int64_t first, const FusedShape& alone) const {
    const Range run = block_at(first, kFewSegments, segments());
    int64_t longest = 0;
    for (int64_t segment = run.begin; segment < run.end; ++segment)
      longest = std::max(longest, length_of(segment));
    const FusedShape few = sized(kFewSegments, longest);
    return run.size() == kFewSegments && fits(few) ? slice(form_, few, run)
                                                   : slice(form_, alone, {first, first + 1});
  }

  // The longest tile that fits. The last queries are padded to a whole tile, so a half or a quarter is taken
  // where that padding would be more than an eighth of the segment.
  FusedShape square_tile(int64_t length) const {
    const int64_t padded = round_up(length, kScoreTile);
    FusedShape widest = sized(1, length);
    widest.is_ragged = false;
    if (widest.rules.window >= padded) widest.rules.window = 0;
    widest.past = longest_past(widest);
    int64_t& side = widest.length = kLongestTile;
    while (side > kScoreTile && !fits(side > kLongTile ? widest : with_heads(widest, 1))) side /= 2;
    const int64_t shortest = std::max(kScoreTile, side / 4);
    while (side > shortest && round_up(padded, side) - padded > padded / 8) side /= 2;
    FusedShape square = with_most_heads(widest).value_or(with_heads(widest, 1));
    square.past = 0;
    return as_tile(square);
  }

  const FusedShape& whole_;
  FusedForm form_;
  const std::vector<int32_t>& offsets_;
  int64_t bytes_;
};

}  // namespace

FusedShape FusedShape::forward() const {
  FusedShape shape = *this;
  shape.is_backward = false;
  std::fill(shape.row_strides.begin() + kOutGradient, shape.row_strides.end(), 0);
  return shape;
}

LibraryLayout FusedShape::layout_of(Role role) const {
  // Dense statistics are [batch, head, position], the one order that every version of cuDNN takes. Ragged
  // ones are [rows, head].
  if (role == kStatistics)
    return {{batch, heads, length, 1}, {heads * length, is_ragged ? 1 : length, is_ragged ? heads : 1, 1}};
  const int64_t rows = is_of_keys(role) ? keys() : length;
  return {{batch, is_of_keys(role) ? key_heads : heads, rows, head_size},
          {rows * row_strides[role], head_size, row_strides[role], 1}};
}

LibraryLayout FusedShape::mask_layout() const {
  return {{batch, heads, length, keys()}, {heads * length * keys(), length * keys(), keys(), 1}};
}

// Once the window's past is whole, later queries bring no new shape.
std::set<FusedShape> FusedSlice::shapes() const {
  if (form != FusedForm::Tiled) return {shape};
  std::set<FusedShape> all;
  for (int64_t first = 0; first < std::min(rows, longest_past(shape) + 2 * shape.length);
       first += shape.length) {
    for (const FusedTile& tile : tiles_for(shape, first)) all.insert(tile.shape);
  }
  return all;
}

// Queries that the window cuts off from some keys take all of their keys in one tile.
std::vector<FusedTile> tiles_for(const FusedShape& square, int64_t first_query) {
  FusedShape shape = square;
  if (square.rules.window > 0 && first_query + square.length > square.rules.window) {
    shape.past = std::min(first_query, longest_past(square));
    return {{shape, first_query - shape.past}};
  }
  shape.rules.window = 0;
  std::vector<FusedTile> tiles{{shape, first_query}};
  tiles.reserve(1 + first_query / square.length);
  shape.is_causal = false;
  for (int64_t key = 0; key < first_query; key += square.length) tiles.push_back({shape, key});
  return tiles;
}

int64_t longest_past(const FusedShape& square) {
  return square.rules.window > 0 ? round_up(square.rules.window - 1, kScoreTile) : 0;
}

FusedShape as_tile(FusedShape shape) {
  for (int role = 0; role < shape.roles(); ++role) {
    shape.row_strides[role] =
        role == kStatistics ? 0 : (is_of_keys(role) ? shape.key_heads : shape.heads) * shape.head_size;
  }
  return shape;
}

int64_t length_bucket(int64_t length) {
  if (length > kLongBucket) return round_up(length, kLongBucket);
  return std::max(kScoreTile, static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(length))));
}

std::vector<FusedSlice> cut_into_slices(FusedShape whole, FusedForm form,
                                        const std::vector<int32_t>& segment_offsets,
                                        int64_t workspace_bytes) {
  whole.is_ragged = form != FusedForm::Dense;
  const SliceCutter cutter(whole, form, segment_offsets, workspace_bytes);
  std::vector<FusedSlice> slices;
  for (int64_t next = 0; next + 1 < std::ssize(segment_offsets); next = slices.back().segments.end)
    slices.push_back(cutter.slice_from(next));
  return slices;
}

FusedShape packed_shape(const AttentionLoad& load) {
  FusedShape shape{.dtype = load.dtype,
                   .is_backward = true,
                   .heads = load.heads,
                   .key_heads = load.key_heads,
                   .head_size = load.head_size,
                   .rules = load.rules,
                   .has_dropout = load.has_dropout};
  shape.row_strides.fill((load.heads + 2 * load.key_heads) * load.head_size);
  shape.row_strides[kOut] = shape.row_strides[kOutGradient] = load.heads * load.head_size;
  shape.row_strides[kStatistics] = 0;
  return shape;
}

}  // namespace braid::cuda
