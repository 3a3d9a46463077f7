// The segments of a recurrent layer, cut into chunks of tokens, so that whatever does not involve the state
// is a batch of small matrices. Nothing here or in chunk_kernels.h depends on the layer's rule.
//
// An item is one head of one chunk. A round is as many neighbouring chunks, with all their heads, as the
// scratch memory holds. A tensor "by item" has a matrix for each item of a round, one below another.
#pragma once

#include "megatron_core/backend/backend.h"
#include "megatron_core/backend/cuda/queue.h"

namespace braid::cuda {

inline constexpr int kChunkTokens = kernel::DeltaRule::kChunk;

// Each head has a state of [key size, value size]. By item, the sizes are padded with zeros to the widths.
struct StateShape {
  static constexpr int kMostKeys = 256;    // a block keeps that many rows of a state in shared memory
  static constexpr int kBlockValues = 16;  // and this many of its columns

  int64_t heads = 0, key_size = 0, value_size = 0;

  constexpr int64_t key_width() const { return round_up(key_size, 8); }
  constexpr int64_t value_width() const { return round_up(value_size, kBlockValues); }
};

struct TokenChunk {
  int32_t first_row, rows;
};

// A segment's chunks within one round, and the fp32 [heads * key size, value size] states at both ends. A
// null state is zero, and is not kept.
struct ChunkRun {
  Range chunks;
  float *before, *after;
};

// The pointers are to the GPU's memory, so a kernel can take a copy of this.
struct ChunkRound {
  StateShape shape;
  const TokenChunk* chunks = nullptr;
  const ChunkRun* runs = nullptr;
  int64_t chunk_count = 0, run_count = 0;
  bool ends_within_segment = false;

  constexpr int64_t items() const { return chunk_count * shape.heads; }
};

// Rounds of about equal size, with at most `most_items` each, unless one chunk has more. `states` is as in
// kernel::DeltaRule. The rounds last as long as the queue's Partial and Sums scratch does.
std::vector<ChunkRound> cut_into_rounds(Backend& backend, Queue& queue, const StateShape& shape,
                                        const std::vector<int32_t>& segment_offsets,
                                        const std::vector<Tensor>& states, int64_t most_items);

}  // namespace braid::cuda
