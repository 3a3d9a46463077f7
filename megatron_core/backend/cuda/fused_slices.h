// Cutting one attention operation into calls of the fused library.
//
// On Hopper, cuDNN's deterministic backward pass keeps the gradient of every score, for segments padded to
// the longest. So an operation is cut into runs of segments, and if need be into groups of heads, until that
// fits in a bounded workspace. A segment for which even one key head would not fit is cut into tiles of
// queries and keys. Both passes are cut alike.
#pragma once

#include <set>

#include "megatron_core/backend/attention_load.h"
#include "megatron_core/backend/cuda/attention_parts.h"
#include "megatron_core/backend/cuda/fused_attention.h"

namespace braid::cuda {

inline constexpr int64_t kScoreTile = 128;  // cuDNN pads a segment's scores to a multiple of this
// Without spare segments, a call has this many segments, or one.
inline constexpr int64_t kFewSegments = 8;

enum class FusedForm {
  Dense,                // all segments have one length
  Ragged,               // a call has up to its plan's segments, and the spare ones are empty
  RaggedWithoutSpares,  // for a cuDNN that goes wrong on empty segments; it takes more calls
  Tiled,
};

// A run of segments. Each group of `shape.key_heads` key heads is one call, or one series of tiles.
struct FusedSlice {
  FusedForm form = FusedForm::Dense;
  FusedShape shape;  // if tiled: of a square tile, with the segment's window
  Range segments;
  int64_t rows = 0;

  // The shapes of its calls.
  std::set<FusedShape> shapes() const;
};

// The queries of a tile are `shape.length` rows of the segment, and may reach past its end.
struct FusedTile {
  FusedShape shape;
  int64_t first_key = 0;
};

// The tiles for the queries from `first_query` on, which is a multiple of the square's length. The first tile
// has the queries' own keys.
std::vector<FusedTile> tiles_for(const FusedShape& square, int64_t first_query);
// The most keys before its first query that a tile can have.
int64_t longest_past(const FusedShape& square);
// A tile's tensors are copies, which have only its heads.
FusedShape as_tile(FusedShape shape);

// The lengths that ragged plans are built for are few, since each plan takes about a second to build.
int64_t length_bucket(int64_t length);

// `whole` gives the type, the pass, the heads and the strides of the operation. `form` is for the segments
// that need no tiles.
std::vector<FusedSlice> cut_into_slices(FusedShape whole, FusedForm form,
                                        const std::vector<int32_t>& segment_offsets, int64_t workspace_bytes);

// The shape of a backward pass on a packed QKV projection, which is how every model calls attention.
FusedShape packed_shape(const AttentionLoad& load);

}  // namespace braid::cuda
