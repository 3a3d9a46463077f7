#include "megatron_core/autograd/key_value_cache.h"

namespace braid {

Variable KeyValueCache::attend(Pass& pass, const std::string& layer, const Variable& packed,
                               ops::HeadLayout heads) {
  Entry& entry = layers_[layer];
  const Range fresh{entry.rows, entry.rows + packed.value.rows()};
  const int64_t width = heads.keys().size();
  if (fresh.end > entry.memory.rows()) {
    const Tensor larger = pass.empty(2 * fresh.end, 2 * width);
    if (entry.memory)
      pass.run(kernel::Copy{.in = entry.memory.slice_rows({0, entry.rows}),
                            .out = larger.slice_rows({0, entry.rows})});
    entry.memory = larger;
  }
  pass.run(kernel::Copy{.in = packed.value.slice_columns({heads.keys().begin, heads.values().end}),
                        .out = entry.memory.slice_rows(fresh)});
  entry.rows = fresh.end;

  const Tensor seen = entry.memory.slice_rows({0, entry.rows});
  const Tensor out = pass.empty(fresh.size(), heads.queries().size());
  pass.run(
      kernel::Attention{.query = packed.value.slice_columns(heads.queries()),
                        .key = seen.slice_columns({0, width}),
                        .value = seen.slice_columns({width, 2 * width}),
                        .segment_offsets = pass.host_batch().segment_offsets,
                        .head_size = heads.head_size,
                        .out = out,
                        .log_sum_exp = pass.device().empty(DType::Float32, fresh.size(), heads.query_heads)});
  return {.value = out};
}

}  // namespace braid
