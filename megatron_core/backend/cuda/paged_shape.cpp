#include "megatron_core/backend/cuda/paged_shape.h"

#include <algorithm>

namespace braid::cuda {
namespace {

constexpr int64_t kLeastBatch = 8, kLeastQueries = 64, kLeastKeys = 1024, kGrowth = 8;

int64_t grown_to(int64_t wanted, int64_t size) {
  while (size < wanted) size *= kGrowth;
  return size;
}

}  // namespace

PagedShape PagedShape::sized_for(int64_t sequences, int64_t most_queries, int64_t most_keys) const {
  PagedShape shape = *this;
  shape.batch = grown_to(sequences, kLeastBatch);
  shape.queries = grown_to(most_queries, kLeastQueries);
  shape.keys = grown_to(std::max(most_keys, shape.queries), kLeastKeys);
  return shape;
}

std::vector<PagedShape> PagedShape::sizes_up_to(int64_t sequences, int64_t most_queries,
                                                int64_t most_keys) const {
  const PagedShape largest = sized_for(sequences, most_queries, most_keys);
  std::vector<PagedShape> shapes;
  for (int64_t each_batch = kLeastBatch; each_batch <= largest.batch; each_batch *= kGrowth) {
    for (int64_t each_queries = kLeastQueries; each_queries <= largest.queries; each_queries *= kGrowth)
      shapes.push_back(sized_for(each_batch, each_queries, most_keys));
  }
  return shapes;
}

PagedShape PagedShape::for_single_queries() const {
  PagedShape shape = *this;
  shape.queries = 1;
  return shape;
}

LibraryLayout PagedShape::query_layout() const {
  return {{batch, heads, queries, head_size}, {queries * heads * head_size, head_size, heads * head_size, 1}};
}

LibraryLayout PagedShape::page_layout() const {
  constexpr int64_t kTokens = kernel::PageTable::kPageTokens;
  return {{most_pages(), key_heads, kTokens, head_size}, {page_size(), kTokens * head_size, head_size, 1}};
}

LibraryLayout PagedShape::table_layout() const {
  return {{batch, 1, table_width(), 1}, {table_width(), table_width(), 1, 1}};
}

}  // namespace braid::cuda
