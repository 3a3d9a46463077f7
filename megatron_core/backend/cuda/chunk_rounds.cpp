#include "megatron_core/backend/cuda/chunk_rounds.h"

#include <algorithm>
#include <cstring>

namespace braid::cuda {
namespace {

struct SegmentChunks {
  std::vector<TokenChunk> chunks;
  std::vector<Range> of_segments;
};

SegmentChunks chunks_of(const std::vector<int32_t>& offsets) {
  SegmentChunks all;
  all.of_segments.reserve(offsets.size());
  for (size_t i = 1; i < offsets.size(); ++i) {
    const int64_t first = std::ssize(all.chunks);
    for (int32_t row = offsets[i - 1]; row < offsets[i]; row += kChunkTokens)
      all.chunks.push_back({row, std::min(kChunkTokens, offsets[i] - row)});
    all.of_segments.push_back({first, std::ssize(all.chunks)});
  }
  return all;
}

// One copy carries the runs and then the chunks of all rounds.
void upload_rounds(Backend& backend, Queue& queue, std::span<const ChunkRun> runs,
                   std::span<const TokenChunk> chunks, std::vector<ChunkRound>& rounds) {
  std::vector<std::byte> bytes(runs.size_bytes() + chunks.size_bytes());
  std::memcpy(bytes.data(), runs.data(), runs.size_bytes());
  std::memcpy(&bytes[runs.size_bytes()], chunks.data(), chunks.size_bytes());
  const Tensor table =
      queue.scratch(Queue::Scratch::Partial, DType::Int32, std::ssize(bytes) / size_of(DType::Int32));
  backend.write(bytes.data(), table);
  const auto* next_run = reinterpret_cast<const ChunkRun*>(table.address());
  const auto* next_chunk = reinterpret_cast<const TokenChunk*>(next_run + runs.size());
  for (ChunkRound& round : rounds) {
    round.runs = next_run;
    round.chunks = next_chunk;
    next_run += round.run_count;
    next_chunk += round.chunk_count;
  }
}

}  // namespace

std::vector<ChunkRound> cut_into_rounds(Backend& backend, Queue& queue, const StateShape& shape,
                                        const std::vector<int32_t>& segment_offsets,
                                        const std::vector<Tensor>& states, int64_t most_items) {
  const auto [chunks, of_segments] = chunks_of(segment_offsets);
  if (chunks.empty()) return {};
  const int64_t count = ceil_div(std::ssize(chunks), std::max<int64_t>(most_items / shape.heads, 1));
  // Row i has the state of the segment that goes on from round i to the next.
  const Tensor carried = queue.scratch(Queue::Scratch::Sums, DType::Float32, count - 1,
                                       shape.heads * shape.key_size * shape.value_size);
  std::vector<ChunkRound> rounds(count, {.shape = shape});
  std::vector<ChunkRun> runs;
  size_t segment = 0;
  for (int64_t number = 0; number < count; ++number) {
    ChunkRound& round = rounds[number];
    const Range own = even_part(std::ssize(chunks), count, number);
    round.chunk_count = own.size();
    for (int64_t next = own.begin; next < own.end; ++round.run_count) {
      while (of_segments[segment].end <= next) ++segment;
      const Range whole = of_segments[segment], part = overlap(whole, own);
      float* given = states.empty() ? nullptr : states[segment].row<float>(0);
      round.ends_within_segment = part.end < whole.end;
      runs.push_back({part.shifted(-own.begin),
                      part.begin > whole.begin ? carried.row<float>(number - 1) : given,
                      round.ends_within_segment ? carried.row<float>(number) : given});
      next = part.end;
    }
  }
  upload_rounds(backend, queue, runs, chunks, rounds);
  return rounds;
}

}  // namespace braid::cuda
