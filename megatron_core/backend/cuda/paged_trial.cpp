#include "megatron_core/backend/cuda/paged_trial.h"

#include <algorithm>
#include <cmath>

#include "megatron_core/backend/cuda/pages.h"

namespace braid::cuda {
namespace {

// The lengths span several of any kernel's tiles of keys, and end within a page or at its end.
constexpr int32_t kTextLength = 651;
constexpr std::array<int32_t, PagedTrial::kSequences> kTrialLengths{kTextLength, kTextLength, 3, 333, 640};
constexpr std::array<int32_t, PagedTrial::kSequences> kTrialQueries{1, 70, 3, 33, 2};

}  // namespace

PagedTrial::PagedTrial(Backend& backend, Queue& queue, const PagedShape& kind)
    : backend_(backend), kind_(kind), memory_(backend) {
  text_ = memory_.random(kind.dtype, kTextLength, (kind.heads + 2 * kind.key_heads) * kind.head_size);
  if (kind.has_sinks) sinks_ = memory_.random(DType::Float32, kind.heads, 1);
  const int64_t width = ceil_div(kTextLength, kernel::PageTable::kPageTokens);
  std::vector<int32_t> table(kSequences * width);
  for (int64_t sequence = 0; sequence < kSequences; ++sequence) {
    for (int64_t page = 0; page * kernel::PageTable::kPageTokens < kTrialLengths[sequence]; ++page)
      table[sequence * width + page] = static_cast<int32_t>((width - page) * kSequences - sequence);
  }
  table_ = memory_.upload(table, width);
  pages_ = memory_.empty(kind.dtype, std::ssize(table) + 1, kind.page_size());
  backend_.run(kernel::Fill{pages_, NAN});
  store_in_pages(queue, whole_sequences());
}

kernel::PagedAttention PagedTrial::pass(int64_t sequences, int64_t queries) {
  std::vector<int32_t> counts(kTrialQueries.begin(), kTrialQueries.begin() + sequences);
  for (int32_t& count : counts) count = static_cast<int32_t>(std::min<int64_t>(count, queries));
  return last_tokens(counts);
}

kernel::PagedAttention PagedTrial::whole_sequences() {
  return last_tokens({kTrialLengths.begin(), kTrialLengths.end()});
}

kernel::PagedAttention PagedTrial::last_tokens(const std::vector<int32_t>& counts) {
  const auto table = std::make_shared<kernel::PageTable>();
  std::vector<int32_t> offsets{0}, positions, places;
  for (int32_t sequence = 0; sequence < std::ssize(counts); ++sequence) {
    table->pasts.push_back(kTrialLengths[sequence] - counts[sequence]);
    offsets.push_back(offsets.back() + counts[sequence]);
    for (int32_t position = table->pasts.back(); position < kTrialLengths[sequence]; ++position) {
      positions.push_back(position);
      places.insert(places.end(), {sequence, position});
    }
  }
  table->pages = table_.slice_rows({0, std::ssize(counts)});
  table->places = memory_.upload(places, 2);
  const Tensor rows = memory_.empty(kind_.dtype, offsets.back(), text_.columns());
  backend_.run(kernel::GatherRows{text_, memory_.upload(positions), rows});
  const Range queries{0, kind_.heads * kind_.head_size};
  const Range keys{queries.end, queries.end + kind_.key_heads * kind_.head_size};
  const Tensor out = memory_.empty(kind_.dtype, rows.rows(), queries.size());
  backend_.run(kernel::Fill{out, NAN});
  return {{.query = rows.slice_columns(queries),
           .key = rows.slice_columns(keys),
           .value = rows.slice_columns(keys.shifted(keys.size())),
           .segment_offsets = offsets,
           .head_size = kind_.head_size,
           .out = out,
           .rules = kind_.rules,
           .sinks = sinks_},
          pages_,
          table};
}

bool PagedTrial::repeats(const kernel::PagedAttention& op, Results& results) {
  const std::vector<float> out = memory_.download(op.fresh.out);
  auto next = out.begin();
  for (size_t sequence = 0; sequence < op.table->pasts.size(); ++sequence) {
    for (int32_t position = op.table->pasts[sequence]; position < kTrialLengths[sequence]; ++position) {
      const std::vector<float> result(next, next + op.fresh.out.columns());
      next += std::ssize(result);
      if (results.try_emplace(position, result).first->second != result) return false;
    }
  }
  return true;
}

}  // namespace braid::cuda
