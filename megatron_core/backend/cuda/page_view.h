// The pages of keys and values, as a kernel sees them.
#pragma once

#include "megatron_core/backend/cuda/device_code.h"

namespace braid::cuda {

inline constexpr int kPageTokens = kernel::PageTable::kPageTokens;

struct PageView {
  explicit PageView(const kernel::PagedAttention& op)
      : pages(op.pages),
        table(op.table->pages),
        places(op.table->places),
        rows(static_cast<int>(op.fresh.query.rows())),
        key_heads(static_cast<int>(op.fresh.key.columns() / op.fresh.head_size)),
        head_size(static_cast<int>(op.fresh.head_size)) {}

  BRAID_DEVICE int sequence_of(int row) const { return places.at<int32_t>(row, 0); }
  BRAID_DEVICE int position_of(int row) const { return places.at<int32_t>(row, 1); }
  constexpr int packs_in_head() const { return (head_size + kPack - 1) / kPack; }
  // How many features a head has in the pack that begins at this one.
  BRAID_DEVICE int count_from(int feature) const { return place_in(0, feature, head_size).count; }

  // A pack of a token's features in `pages`. The heads of the values are numbered after those of the keys.
  BRAID_DEVICE Place place_of(int sequence, int position, int head, int feature) const {
    return {table.at<int32_t>(sequence, position / kPageTokens),
            (head * kPageTokens + position % kPageTokens) * head_size + feature, count_from(feature)};
  }

  View pages, table, places;
  int rows, key_heads, head_size;
};

}  // namespace braid::cuda
