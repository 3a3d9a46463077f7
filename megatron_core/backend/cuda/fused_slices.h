// Cutting one attention operation into calls of the fused library.
//
// On Hopper, cuDNN's deterministic backward pass keeps the gradient of every score, for segments padded to
// the longest. So an operation is cut into runs of segments, and if need be into groups of heads, until that
// fits in a bounded workspace. Both passes are cut alike, and each slice has its own packed part of the
// statistics.
#pragma once

#include <optional>

#include "megatron_core/backend/cuda/fused_attention.h"

namespace braid::cuda {

inline constexpr int64_t kFusedWorkspaceBytes = int64_t{2} << 30;

struct FusedSlice {
  FusedShape shape;
  int64_t first_row = 0;
  int64_t first_key_head = 0;
  std::vector<int32_t> segment_offsets;  // in rows, from `first_row`, with the end
};

// The lengths that ragged plans are built for are few, since each plan takes about a second to build.
int64_t length_bucket(int64_t length);

// `whole` gives the type, the pass, the heads and the strides of the operation, and whether to cut it as
// ragged. A dense operation's segments must all have one length. Returns nothing if even one key head of one
// segment exceeds the workspace.
std::vector<FusedSlice> cut_into_slices(const FusedShape& whole, const std::vector<int32_t>& segment_offsets,
                                        int64_t workspace_bytes);

// The shape of an operation on a packed QKV projection, which is how every model calls attention.
FusedShape packed_shape(DType dtype, int64_t heads, int64_t key_heads, int64_t head_size);

}  // namespace braid::cuda
