// What braid asks of a library for attention to pages. See fused_attention.h.
#pragma once

#include <array>

#include "megatron_core/backend/operations.h"

namespace braid::cuda {

// A tensor as the library sees it: [batch, head, position, feature], with strides in elements.
struct LibraryLayout {
  std::array<int64_t, 4> dimensions, strides;
};

// Everything that a plan depends on. A call has up to `batch` sequences of up to `keys` tokens, of which the
// last few, up to `queries`, have queries.
struct PagedShape {
  DType dtype = DType::BFloat16;
  int64_t heads = 0;
  int64_t key_heads = 0;
  int64_t head_size = 0;
  kernel::ScoreRules rules;
  bool has_sinks = false;
  int64_t batch = 0;
  int64_t queries = 0;
  int64_t keys = 0;

  // The shape whose plan serves such a call. Sizes go up eightfold, since a plan takes about a second to
  // build.
  PagedShape sized_for(int64_t sequences, int64_t most_queries, int64_t most_keys) const;
  // All that `sized_for` can give for these keys, and for no more sequences and queries than these.
  std::vector<PagedShape> sizes_up_to(int64_t sequences, int64_t most_queries, int64_t most_keys) const;
  PagedShape for_single_queries() const;

  int64_t page_size() const { return 2 * key_heads * kernel::PageTable::kPageTokens * head_size; }
  // Every plan is for a cache of 2 GiB. The library reads only the pages that the table names, so the plan
  // that a trial has checked on a few pages serves any cache up to that size.
  int64_t most_pages() const { return (int64_t{1} << 30) / page_size(); }
  int64_t table_width() const { return keys / kernel::PageTable::kPageTokens; }

  LibraryLayout query_layout() const;  // of the results too
  LibraryLayout page_layout() const;   // of the keys, and of the values; its batch is the pages
  LibraryLayout table_layout() const;
  auto operator<=>(const PagedShape&) const = default;
};

// Every pointer is to the GPU's memory.
struct PagedCall {
  // A spare sequence has no queries and no keys, and repeats the last offset.
  struct Sequences {
    int64_t* offsets =
        nullptr;  // [batch + 1]: where each sequence begins in `query` and in `out`, in elements
    int32_t* query_counts = nullptr;
    int32_t* key_counts = nullptr;
    // The library reads whole tiles of keys, so a sequence's last page is repeated to the end of its row.
    int32_t* table = nullptr;
  };

  PagedShape shape;
  void *query = nullptr, *keys = nullptr, *values = nullptr, *out = nullptr;
  void* sinks = nullptr;  // fp32 [heads], if the shape has them
  Sequences sequences;
  void* workspace = nullptr;
};

}  // namespace braid::cuda
