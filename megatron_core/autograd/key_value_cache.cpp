#include "megatron_core/autograd/key_value_cache.h"

#include <algorithm>

namespace braid {

SequenceCache::Entry& SequenceCache::next_entry() {
  if (next_ == layers_.size()) layers_.emplace_back();
  return layers_[next_++];
}

// When the memory is full, the rows that are still needed move to a new one with room for as many again.
Tensor SequenceCache::extend(Pass& pass, const Tensor& fresh, int64_t most_past) {
  Entry& entry = next_entry();
  const int64_t past = std::min(entry.used_rows, most_past);
  if (entry.used_rows + fresh.rows() > entry.memory.rows()) {
    const Tensor next = pass.empty(2 * (past + fresh.rows()), fresh.columns());
    if (past > 0)
      pass.run(kernel::Copy{.in = entry.memory.slice_rows({entry.used_rows - past, entry.used_rows}),
                            .out = next.slice_rows({0, past})});
    entry.memory = next;
    entry.used_rows = past;
  }
  const Range rows = Range{0, fresh.rows()}.shifted(entry.used_rows);
  pass.run(kernel::Copy{.in = fresh, .out = entry.memory.slice_rows(rows)});
  entry.used_rows = rows.end;
  return entry.memory.slice_rows({rows.begin - past, rows.end});
}

Tensor SequenceCache::state(Pass& pass, int64_t rows, int64_t columns) {
  Entry& entry = next_entry();
  if (!entry.memory) entry.memory = pass.device().zeros(DType::Float32, rows, columns);
  return entry.memory;
}

}  // namespace braid
