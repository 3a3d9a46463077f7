#include "megatron_core/autograd/key_value_cache.h"
#include "megatron_core/autograd/ops.h"

namespace braid::ops {

Variable rotate(Pass& pass, const Variable& packed, HeadLayout heads, const Tensor& table, bool interleaved) {
  const auto turn = [&pass, heads, table, interleaved](const Tensor& in, bool inverse) {
    Tensor out = pass.device().empty_like(in);
    pass.run(kernel::Rotate{.in = in,
                            .out = out,
                            .table = table,
                            .positions = pass.batch().positions,
                            .heads = heads.query_heads + heads.key_heads,
                            .head_size = heads.head_size,
                            .inverse = inverse,
                            .interleaved = interleaved});
    return out;
  };
  return pass.result(turn(packed.value, false), {packed.gradient}, {},
                     [&pass, turn, packed_gradient = packed.gradient](const Tensor& gradient) {
                       packed_gradient.add(pass.device(), turn(gradient, true));
                     });
}

Variable attention(Pass& pass, const Variable& packed, HeadLayout heads, const kernel::DropoutMask& dropout,
                   const kernel::ScoreRules& rules) {
  const int64_t rows = packed.value.rows();
  const int64_t key_width = heads.keys().size();
  Tensor keys_and_values = packed.value.slice_columns({heads.keys().begin, heads.values().end});
  if (pass.options().is_generating())
    keys_and_values =
        pass.options().cache->extend(pass, keys_and_values, rules.window > 0 ? rules.window - 1 : INT64_MAX);
  const kernel::Attention forward{.query = packed.value.slice_columns(heads.queries()),
                                  .key = keys_and_values.slice_columns({0, key_width}),
                                  .value = keys_and_values.slice_columns({key_width, 2 * key_width}),
                                  .segment_offsets = pass.host_batch().segment_offsets,
                                  .head_size = heads.head_size,
                                  .dropout = dropout,
                                  .out = pass.empty(rows, heads.queries().size()),
                                  .log_sum_exp = pass.device().empty(DType::Float32, rows, heads.query_heads),
                                  .rules = rules};
  pass.run(forward);
  return pass.result(
      forward.out, {packed.gradient}, {}, [&pass, packed, heads, forward](const Tensor& gradient) {
        const Tensor in_gradient = pass.device().empty_like(packed.value);
        pass.run(kernel::AttentionBackward{.forward = forward,
                                           .out_gradient = gradient,
                                           .query_gradient = in_gradient.slice_columns(heads.queries()),
                                           .key_gradient = in_gradient.slice_columns(heads.keys()),
                                           .value_gradient = in_gradient.slice_columns(heads.values())});
        packed.gradient.add(pass.device(), in_gradient);
      });
}

}  // namespace braid::ops
