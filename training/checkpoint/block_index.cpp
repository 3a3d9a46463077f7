#include "training/checkpoint/block_index.h"

#include <algorithm>
#include <cstring>
#include <ranges>
#include <tuple>

#include "megatron_core/support/hash.h"

namespace braid::checkpoint {
namespace {

// The file is these entries, sorted by tensor and then by first row.
struct IndexEntry {
  uint64_t tensor;  // the hash of its name
  int32_t first_row, end_row;
  int32_t reach;  // the greatest end_row of this entry and of the tensor's entries before it
  int32_t first_column, end_column;
  int32_t part;
};
static_assert(sizeof(IndexEntry) == 32);

}  // namespace

std::string index_entry(const Piece& block, int part) {
  const auto narrow = [](int64_t place) { return static_cast<int32_t>(place); };
  const IndexEntry entry{Hash{}.then(block.name).bits,
                         narrow(block.rows.begin),
                         narrow(block.rows.end),
                         narrow(block.rows.end),
                         narrow(block.columns.begin),
                         narrow(block.columns.end),
                         part};
  return std::string(bytes_of<IndexEntry>({&entry, 1}));
}

std::string index_of(std::string_view entries) {
  std::vector<IndexEntry> sorted(entries.size() / sizeof(IndexEntry));
  std::ranges::copy(entries, reinterpret_cast<char*>(sorted.data()));
  std::ranges::sort(sorted, {}, [](const IndexEntry& entry) {
    return std::tuple(entry.tensor, entry.first_row, entry.first_column);
  });
  for (size_t i = 1; i < sorted.size(); ++i) {
    if (sorted[i].tensor == sorted[i - 1].tensor)
      sorted[i].reach = std::max(sorted[i].reach, sorted[i - 1].reach);
  }
  return std::string(bytes_of<IndexEntry>(sorted));
}

std::set<int> BlockIndex::parts_with(const Piece& piece) const {
  constexpr int64_t kEntryBytes = sizeof(IndexEntry);
  const auto entry_at = [&](int64_t number) {
    IndexEntry entry{};
    file_.copy(number * kEntryBytes, kEntryBytes, &entry);
    return entry;
  };
  const uint64_t tensor = Hash{}.then(piece.name).bits;
  const auto numbers = std::views::iota(int64_t{0}, std::ssize(file_.bytes()) / kEntryBytes);
  auto next = std::ranges::partition_point(numbers, [&](int64_t number) {
    const IndexEntry entry = entry_at(number);
    return entry.tensor < tensor || (entry.tensor == tensor && entry.reach <= piece.rows.begin);
  });
  std::set<int> parts;
  for (; next != numbers.end(); ++next) {
    const IndexEntry entry = entry_at(*next);
    if (entry.tensor != tensor || entry.first_row >= piece.rows.end) break;
    if (entry.end_row > piece.rows.begin &&
        overlap({entry.first_column, entry.end_column}, piece.columns).size() > 0)
      parts.insert(entry.part);
  }
  return parts;
}

}  // namespace braid::checkpoint
