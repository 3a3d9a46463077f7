#include "megatron_core/backend/cuda/fused_slices.h"

#include <algorithm>
#include <bit>

namespace braid::cuda {
namespace {

constexpr int64_t kScoreTile = 128;  // cuDNN pads a segment's scores to a multiple of this
constexpr int64_t kLongBucket = 2048;
constexpr int64_t kMostSegments = 64;  // in a ragged call

// An upper bound, which the tests hold against cuDNN's own figure. Each padded row of each head has 16-bit
// gradients of its scores, a query gradient in fp32, key and value gradients in 16 bits, and one sum.
int64_t backward_workspace(const FusedShape& shape) {
  constexpr int64_t kBookkeeping = 64 << 10;
  const int64_t padded = round_up(shape.length, kScoreTile);
  return shape.batch * shape.heads * padded * (2 * padded + 8 * shape.head_size + 4) + kBookkeeping;
}

// The most segments, up to `most_segments`, with all heads; or else one segment, with as many key heads as
// fit.
std::optional<FusedShape> largest_slice(const FusedShape& whole, int64_t most_segments,
                                        int64_t workspace_bytes) {
  FusedShape slice = whole;
  const auto fits = [&](int64_t batch, int64_t key_heads) {
    slice.batch = batch;
    slice.key_heads = key_heads;
    slice.heads = whole.heads / whole.key_heads * key_heads;
    return backward_workspace(slice) <= workspace_bytes;
  };
  // Dense slices divide the batch equally, so that they all share one plan.
  for (int64_t batch = most_segments; batch > 1; --batch) {
    if ((whole.is_ragged || most_segments % batch == 0) && fits(batch, whole.key_heads)) return slice;
  }
  for (int64_t key_heads = whole.key_heads; key_heads > 0; --key_heads) {
    if (whole.key_heads % key_heads == 0 && fits(1, key_heads)) return slice;
  }
  return std::nullopt;
}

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
  const bool has_key_heads = role == kKey || role == kValue || role == kKeyGradient || role == kValueGradient;
  return {{batch, has_key_heads ? key_heads : heads, length, head_size},
          {length * row_strides[role], head_size, row_strides[role], 1}};
}

int64_t length_bucket(int64_t length) {
  if (length > kLongBucket) return round_up(length, kLongBucket);
  return std::max(kScoreTile, static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(length))));
}

std::vector<FusedSlice> cut_into_slices(const FusedShape& whole, const std::vector<int32_t>& segment_offsets,
                                        int64_t workspace_bytes) {
  const int64_t segments = std::ssize(segment_offsets) - 1;
  int64_t longest = 0;
  for (int64_t i = 0; i < segments; ++i)
    longest = std::max<int64_t>(longest, segment_offsets[i + 1] - segment_offsets[i]);
  FusedShape sized = whole;
  sized.length = whole.is_ragged ? length_bucket(longest) : longest;
  const std::optional<FusedShape> shape =
      largest_slice(sized, whole.is_ragged ? kMostSegments : segments, workspace_bytes);
  if (!shape) return {};

  std::vector<FusedSlice> slices;
  for (int64_t next = 0; next < segments;) {
    FusedSlice slice{.shape = *shape, .first_row = segment_offsets[next], .segment_offsets = {0}};
    while (next < segments && std::ssize(slice.segment_offsets) <= shape->batch)
      slice.segment_offsets.push_back(static_cast<int32_t>(segment_offsets[++next] - slice.first_row));
    for (; slice.first_key_head < whole.key_heads; slice.first_key_head += shape->key_heads)
      slices.push_back(slice);
  }
  return slices;
}

FusedShape packed_shape(DType dtype, int64_t heads, int64_t key_heads, int64_t head_size) {
  FusedShape shape{.dtype = dtype, .heads = heads, .key_heads = key_heads, .head_size = head_size};
  shape.row_strides.fill((heads + 2 * key_heads) * head_size);
  shape.row_strides[kOut] = shape.row_strides[kOutGradient] = heads * head_size;
  shape.row_strides[kStatistics] = 0;
  return shape;
}

}  // namespace braid::cuda
