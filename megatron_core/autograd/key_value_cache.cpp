#include "megatron_core/autograd/key_value_cache.h"

#include <algorithm>

#include "megatron_core/support/error.h"

namespace braid {

Tensor KeyValueCache::extend(Pass& pass, const Tensor& fresh) {
  // The caller is the first layer that has yet to see this pass's tokens.
  const Range rows = Range{0, fresh.rows()}.shifted(pass.host_batch().positions.front());
  const auto waiting = std::ranges::find(layers_, rows.begin, &Entry::rows);
  require(waiting != layers_.end() || rows.begin == 0, "no layer's cache ends at position {}", rows.begin);
  Entry& entry = waiting != layers_.end() ? *waiting : layers_.emplace_back();
  if (rows.end > entry.memory.rows()) {
    const Tensor larger = pass.empty(2 * rows.end, fresh.columns());
    if (entry.memory)
      pass.run(kernel::Copy{.in = entry.memory.slice_rows({0, entry.rows}),
                            .out = larger.slice_rows({0, entry.rows})});
    entry.memory = larger;
  }
  pass.run(kernel::Copy{.in = fresh, .out = entry.memory.slice_rows(rows)});
  entry.rows = rows.end;
  return entry.memory.slice_rows({0, entry.rows});
}

}  // namespace braid
