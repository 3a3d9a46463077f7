#include "megatron_core/backend/cuda/fused_runner.h"

#include <algorithm>
#include <cstring>

namespace braid::cuda {
namespace {

int64_t workspace_start(const FusedShape& shape) { return round_up(shape.mask_bytes(), 256); }

}  // namespace

std::vector<Tensor> tensors_by_role(const kernel::AttentionBackward& op) {
  const kernel::Attention& forward = op.forward;
  std::vector tensors{forward.query, forward.key, forward.value, forward.out, forward.log_sum_exp};
  if (is_backward_pass(op))
    tensors.insert(tensors.end(), {op.out_gradient, op.query_gradient, op.key_gradient, op.value_gradient});
  return tensors;
}

// A sink is one more key, whose value is zero. Once the output and the statistics include it, the library's
// backward pass is right without knowing of it.
void FusedRunner::run(const FusedSlice& slice, const kernel::AttentionBackward& op) {
  const kernel::AttentionBackward of_segments = part_for_segments(op, slice.segments);
  const int64_t head_size = slice.shape.head_size, at_once = slice.shape.key_heads;
  for (int64_t first = 0; first < op.forward.key.columns() / head_size; first += at_once) {
    const kernel::AttentionBackward part = part_for_key_heads(of_segments, {first, first + at_once});
    const Attended attended =
        slice.form == FusedForm::Tiled ? run_tiles(slice, part) : run_whole(slice.shape, part);
    if (!op.forward.sinks) continue;
    is_backward_pass(op)
        ? find_sink_terms(queue_, attended, part)
        : merge_attended(queue_, attended, Attended::of_sinks(part.forward.sinks), head_size);
  }
}

void FusedRunner::reserve(const FusedSlice& slice) {
  for (const FusedShape& shape : slice.shapes()) {
    room_for(shape);
    room_for(shape.forward());
  }
  if (slice.form == FusedForm::Tiled) reserve_tiles(slice);
}

// The blocked path's scores take the same memory, so that both paths together keep to one bound.
Tensor FusedRunner::room_for(const FusedShape& shape) {
  const int64_t bytes = workspace_start(shape) + fused_.plan(shape).workspace_bytes;
  return queue_.scratch(Queue::Scratch::Strips, DType::Float32, bytes / 4 + 1);
}

Attended FusedRunner::run_whole(const FusedShape& shape, const kernel::AttentionBackward& op) {
  call(shape, tensors_by_role(op), op.forward);
  return Attended::of_call(shape, op.forward.out, op.forward.log_sum_exp);
}

void FusedRunner::call(const FusedShape& shape, const std::vector<Tensor>& tensors,
                       const kernel::Attention& op, int64_t first_query, int64_t first_key) {
  std::byte* room = room_for(shape).address();
  FusedCall call{.shape = shape,
                 .mask = room,
                 .kept_share = 1 - op.dropout.probability,
                 .workspace = room + workspace_start(shape)};
  for (int role = 0; role < shape.roles(); ++role) call.tensors[role] = tensors[role].address();
  if (shape.is_ragged) upload_offsets(op.segment_offsets, call);
  if (shape.has_dropout) draw_mask(queue_, call, op, first_query, first_key);
  fused_.run(call);
}

// One copy carries a row of offsets for each role, and then a row with the lengths.
void FusedRunner::upload_offsets(const std::vector<int32_t>& segment_offsets, FusedCall& call) {
  const FusedShape& shape = call.shape;
  const int64_t width = round_up(shape.batch + 1, 2);  // keeps each row aligned to 16 bytes
  const auto row_of = [&](int64_t segment) {
    return segment_offsets[std::min(segment, std::ssize(segment_offsets) - 1)];
  };
  std::vector<int64_t> table((shape.roles() + 1) * width);
  const Tensor on_gpu = queue_.scratch(Queue::Scratch::Partial, DType::Int32, shape.roles() + 1, 2 * width);
  for (int role = 0; role < shape.roles(); ++role) {
    for (int64_t segment = 0; segment <= shape.batch; ++segment)
      table[role * width + segment] = row_of(segment) * shape.layout_of(Role(role)).strides[2];
    call.offsets[role] = on_gpu.slice_rows({role, role + 1}).address();
  }
  std::vector<int32_t> lengths(shape.batch);
  for (int64_t segment = 0; segment < shape.batch; ++segment)
    lengths[segment] = row_of(segment + 1) - row_of(segment);
  std::memcpy(&table[shape.roles() * width], lengths.data(), lengths.size() * sizeof(int32_t));
  call.lengths = on_gpu.slice_rows({shape.roles(), shape.roles() + 1}).address();
  backend_.write(table.data(), on_gpu);
}

}  // namespace braid::cuda
