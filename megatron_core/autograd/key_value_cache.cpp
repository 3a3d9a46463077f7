#include "megatron_core/autograd/key_value_cache.h"

#include <algorithm>

#include "megatron_core/support/error.h"

namespace braid {

// The caller is the first layer that has yet to see this pass's tokens.
KeyValueCache::Entry& KeyValueCache::entry_of_caller(const Pass& pass) {
  const int64_t first = pass.host_batch().positions.front();
  const auto waiting = std::ranges::find(layers_, first, &Entry::tokens);
  require(waiting != layers_.end() || first == 0, "no layer's cache ends at position {}", first);
  Entry& entry = waiting != layers_.end() ? *waiting : layers_.emplace_back();
  entry.tokens += pass.host_batch().rows();
  return entry;
}

// When the memory is full, the rows that are still needed move to a new one with room for as many again.
Tensor KeyValueCache::extend(Pass& pass, const Tensor& fresh, int64_t most_past) {
  Entry& entry = entry_of_caller(pass);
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

Tensor KeyValueCache::state(Pass& pass, int64_t rows, int64_t columns) {
  Entry& entry = entry_of_caller(pass);
  if (!entry.memory) entry.memory = pass.device().zeros(DType::Float32, rows, columns);
  return entry.memory;
}

}  // namespace braid
