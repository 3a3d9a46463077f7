// braid's own attention to pages. A block takes a few queries that share their keys, and walks those keys in
// tiles that begin at multiples of kBlock. A key that a query does not see changes none of its bits, so a
// query has the same result alone, in a prompt's chunk, and in any batch.
#include <cfloat>

#include "megatron_core/backend/cuda/page_view.h"
#include "megatron_core/backend/cuda/pages.h"

namespace braid::cuda {

inline constexpr int kSlots = kBlock / kWarp;   // a block's queries; each has a warp for its softmax
inline constexpr int kStretch = kWarp * kPack;  // the features of a query that shared memory holds at once

// A block's queries: some heads of neighbouring rows of one sequence. Slots count the heads first.
struct QueryTile {
  int sequence, key_head;
  int first_row, first_position, rows;
  int first_head, heads;

  BRAID_DEVICE int slots() const { return rows * heads; }
  BRAID_DEVICE int position_of(int slot) const { return first_position + slot / heads; }
  BRAID_DEVICE int head_of(int slot) const { return first_head + slot % heads; }
};

struct alignas(16) TileMemory {
  float queries[kSlots][kStretch];
  float weights[kSlots][kBlock];  // a tile's scores, and then their exponentials
  float factors[kSlots];          // on the sums of earlier tiles; in the end, on the whole sums
};

// One query's softmax so far, which its warp keeps.
struct RunningSoftmax {
  float maximum = -FLT_MAX, sum = 0;

  // Turns a tile's scores into weights, and returns the factor on those of earlier tiles.
  BRAID_DEVICE float take(float* scores) {
    float most = maximum, added = 0;
    for (int key = lane(); key < kBlock; key += kWarp) most = fmaxf(most, scores[key]);
    most = over_warp(Most(), most);
    for (int key = lane(); key < kBlock; key += kWarp) added += scores[key] = expf(scores[key] - most);
    const float factor = expf(maximum - most);
    *this = {most, fmaf(sum, factor, over_warp(Plus(), added))};
    return factor;
  }
};

struct PagedKernel {
  PageView view;
  View query, out, sinks;
  int group, tile_rows, head_tiles;
  int window;
  float scale, cap;

  BRAID_DEVICE static int thread() { return static_cast<int>(threadIdx.x); }
  BRAID_DEVICE static int warp() { return thread() / kWarp; }
  BRAID_DEVICE int first_key_of(int position) const {
    return window > 0 && position >= window ? position + 1 - window : 0;
  }
  BRAID_DEVICE bool has_key(const QueryTile& tile, int key) const {
    return first_key_of(tile.first_position) <= key && key < tile.first_position + tile.rows;
  }
  BRAID_DEVICE Place place_of(const QueryTile& tile, int slot, int feature) const {
    return {tile.first_row + slot / tile.heads, tile.head_of(slot) * view.head_size + feature,
            view.count_from(feature)};
  }

  // There is a block for every row. It gets no rows if an earlier row's block takes them.
  BRAID_DEVICE QueryTile tile_of(int item) const {
    const int row = item / head_tiles / view.key_heads, key_head = item / head_tiles % view.key_heads;
    const int member = item % head_tiles * kSlots;
    QueryTile tile{view.sequence_of(row),
                   key_head,
                   row,
                   view.position_of(row),
                   0,
                   key_head * group + member,
                   group - member < kSlots ? group - member : kSlots};
    const int late = tile.first_position % tile_rows;
    if (late > 0 && row > 0 && view.sequence_of(row - 1) == tile.sequence) return tile;
    while (late + tile.rows < tile_rows && row + tile.rows < view.rows &&
           view.sequence_of(row + tile.rows) == tile.sequence)
      ++tile.rows;
    return tile;
  }

  BRAID_DEVICE void stage_queries(const QueryTile& tile, int first_feature, TileMemory& memory) const {
    __syncthreads();
    if (const int feature = first_feature + lane() * kPack;
        warp() < tile.slots() && feature < view.head_size) {
      const Pack pack = query.load(place_of(tile, warp(), feature));
#pragma unroll
      for (int i = 0; i < kPack; ++i) memory.queries[warp()][lane() * kPack + i] = pack.at[i];
    }
    __syncthreads();
  }

  BRAID_DEVICE static void add_dots(Pack& dots, int slots, const Pack& key, const TileMemory& memory,
                                    int at) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      if (slot >= slots) break;
#pragma unroll
      for (int i = 0; i < kPack; ++i)
        dots.at[slot] = fmaf(memory.queries[slot][at + i], key.at[i], dots.at[slot]);
    }
  }

  // Each thread scores one key against all of the queries.
  BRAID_DEVICE void score(const QueryTile& tile, int key, TileMemory& memory) const {
    static_assert(kSlots == kPack);
    Pack dots{};
    for (int feature = 0; feature < view.head_size; feature += kPack) {
      if (feature % kStretch == 0) stage_queries(tile, feature, memory);
      if (!has_key(tile, key)) continue;
      add_dots(dots, tile.slots(), view.pages.load(view.place_of(tile.sequence, key, tile.key_head, feature)),
               memory, feature % kStretch);
    }
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) memory.weights[slot][thread()] = scale * dots.at[slot];
#pragma unroll 1
    for (int slot = 0; slot < tile.slots(); ++slot) {
      float& score = memory.weights[slot][thread()];
      const int own = tile.position_of(slot);
      score = capped_score(score, cap, key > own || key < first_key_of(own));
    }
  }

  // The threads form teams that have a thread for each pack of a head. The teams take the keys by turns.
  BRAID_DEVICE int teams() const { return kBlock / view.packs_in_head(); }

  BRAID_DEVICE void add_values(const QueryTile& tile, int first_key, const TileMemory& memory,
                               Pack (&sums)[kSlots]) const {
    const int team = thread() / view.packs_in_head(), feature = thread() % view.packs_in_head() * kPack;
    if (team >= teams()) return;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      if (slot < tile.slots())
        sums[slot] = each([&](float sum) { return sum * memory.factors[slot]; }, sums[slot]);
    }
#pragma unroll 1
    for (int key = team; key < kBlock; key += teams()) {
      if (!has_key(tile, first_key + key)) continue;
      const Pack values = view.pages.load(
          view.place_of(tile.sequence, first_key + key, view.key_heads + tile.key_head, feature));
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        const float weight = slot < tile.slots() ? memory.weights[slot][key] : 0;
        if (weight != 0)
          sums[slot] =
              each([&](float sum, float value) { return fmaf(weight, value, sum); }, sums[slot], values);
      }
    }
  }

  // Adds up the teams' sums for one query, in order, and stores its result.
  BRAID_DEVICE void finish(const QueryTile& tile, int slot, const Pack& own, TileMemory& memory) const {
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kPack; ++i) memory.weights[i][thread()] = own.at[i];
    __syncthreads();
    if (thread() >= view.packs_in_head()) return;
    Pack total{};
#pragma unroll 1
    for (int team = 0; team < teams(); ++team) {
#pragma unroll
      for (int i = 0; i < kPack; ++i)
        total.at[i] += memory.weights[i][team * view.packs_in_head() + thread()];
    }
    out.store(place_of(tile, slot, thread() * kPack),
              each([&](float sum) { return sum * memory.factors[slot]; }, total));
  }

  BRAID_DEVICE void operator()(int64_t item) const {
    __shared__ TileMemory memory;
    const QueryTile tile = tile_of(static_cast<int>(item));
    if (tile.rows == 0) return;
    const bool has_query = warp() < tile.slots();
    RunningSoftmax softmax;
    if (sinks && has_query) softmax = {sinks.at<float>(tile.head_of(warp())), 1};
    Pack sums[kSlots]{};
    for (int first = first_key_of(tile.first_position) / kBlock * kBlock;
         first < tile.first_position + tile.rows; first += kBlock) {
      score(tile, first + thread(), memory);
      __syncthreads();
      const float factor = has_query ? softmax.take(memory.weights[warp()]) : 0;
      if (lane() == 0) memory.factors[warp()] = factor;
      __syncthreads();
      add_values(tile, first, memory, sums);
    }
    __syncthreads();
    if (lane() == 0) memory.factors[warp()] = 1 / softmax.sum;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      if (slot < tile.slots()) finish(tile, slot, sums[slot], memory);
    }
  }
};

template <>
inline constexpr int kLeastBlocks<TeamKernel<PagedKernel>> = 2;

void attend_to_pages(Queue& queue, const kernel::PagedAttention& op) {
  const kernel::Attention& fresh = op.fresh;
  static_assert(kLargestPagedHead == int64_t{kBlock} * kPack);
  const auto group = static_cast<int>(fresh.query.columns() / fresh.key.columns());
  const PagedKernel body{.view = PageView(op),
                         .query = View(fresh.query),
                         .out = View(fresh.out),
                         .sinks = View(fresh.sinks),
                         .group = group,
                         .tile_rows = std::max(kSlots / group, 1),
                         .head_tiles = static_cast<int>(ceil_div(group, kSlots)),
                         .window = static_cast<int>(std::min<int64_t>(fresh.rules.window, INT32_MAX)),
                         .scale = fresh.scale(),
                         .cap = fresh.rules.cap};
  for_blocks(queue, fresh.query.rows() * body.view.key_heads * body.head_tiles, body);
}

}  // namespace braid::cuda
