// Attention::try_both: the fused path is used only after it has matched the blocked path on this GPU.
#include <cmath>

#include "megatron_core/backend/cuda/attention.h"
#include "megatron_core/backend/cuda/blocked_attention.h"
#include "megatron_core/backend/cuda/trial_memory.h"

namespace braid::cuda {
namespace {

// The window is so short that an error of one key shows, and the cap so low that it bends most scores.
AttentionLoad load_of_trial(const Attention::Kind& kind) {
  return {.dtype = kind.dtype,
          .heads = 2 * kind.group,
          .key_heads = 2,
          .head_size = kind.head_size,
          .has_dropout = kind.has_dropout,
          .rules = {.window = kind.has_window ? 9 : 0, .cap = kind.has_cap ? 1.5F : 0},
          .has_sinks = kind.has_sinks};
}

// The ragged trials have unequal lengths and a single token. The last of three tiles is padded.
std::vector<int32_t> offsets_of_trial(FusedForm form) {
  if (form == FusedForm::Dense) return {0, 192, 384};
  if (form == FusedForm::Tiled) return {0, 2 * kScoreTile + 21};
  if (form == FusedForm::Ragged) return {0, 1, 150, 333};
  return {0, 1, 150, 155, 170, 172, 200, 203, 333};
}

// Of the backward pass. A ragged call has room for kFewSegments, so that the shorter list leaves some spare.
FusedSlice slice_of_trial(FusedShape shape, FusedForm form) {
  const std::vector<int32_t> offsets = offsets_of_trial(form);
  const Range segments{0, std::ssize(offsets) - 1};
  shape.is_ragged = form == FusedForm::Ragged || form == FusedForm::RaggedWithoutSpares;
  shape.batch = shape.is_ragged ? kFewSegments : segments.size();
  shape.length = shape.is_ragged ? length_bucket(longest_segment(offsets)) : offsets[1];
  if (form != FusedForm::Tiled) return {form, shape, segments, offsets.back()};
  shape.length = kScoreTile;
  return {form, as_tile(shape), segments, offsets.back()};
}

// The inputs of both passes, and no room for their results.
kernel::AttentionBackward inputs_of_trial(const AttentionLoad& load, FusedForm form, TrialMemory& memory) {
  const std::vector<int32_t> offsets = offsets_of_trial(form);
  const int64_t rows = offsets.back();
  const Range queries{0, load.heads * load.head_size};
  const Range keys = Range{0, load.key_heads * load.head_size}.shifted(queries.end);
  const Tensor packed = memory.random(load.dtype, rows, keys.end + keys.size());
  kernel::Attention op{.query = packed.slice_columns(queries),
                       .key = packed.slice_columns(keys),
                       .value = packed.slice_columns(keys.shifted(keys.size())),
                       .segment_offsets = offsets,
                       .head_size = load.head_size,
                       .rules = load.rules};
  if (load.has_sinks) op.sinks = memory.random(DType::Float32, load.heads, 1);
  if (load.has_dropout) {
    std::vector<int32_t> coordinates(2 * rows);
    for (int64_t row = 0; row < rows; ++row) coordinates[2 * row + 1] = static_cast<int32_t>(row);
    op.dropout = {.probability = 0.25F, .coordinates = memory.upload(coordinates, 2)};
  }
  return {.forward = op, .out_gradient = memory.random(load.dtype, rows, queries.size())};
}

kernel::AttentionBackward with_results(kernel::AttentionBackward op, TrialMemory& memory) {
  kernel::Attention& forward = op.forward;
  const int64_t rows = forward.query.rows(), width = forward.query.columns();
  const Range keys = Range{0, forward.key.columns()}.shifted(width);
  const Tensor gradients = memory.empty(forward.query.dtype(), rows, forward.query.stride());
  forward.out = memory.empty(forward.query.dtype(), rows, width);
  forward.log_sum_exp = memory.empty(DType::Float32, rows, width / forward.head_size);
  op.query_gradient = gradients.slice_columns({0, width});
  op.key_gradient = gradients.slice_columns(keys);
  op.value_gradient = gradients.slice_columns(keys.shifted(keys.size()));
  if (forward.sinks) op.sink_terms = memory.empty(DType::Float32, rows, width / forward.head_size);
  return op;
}

}  // namespace

std::string Attention::try_both(const Kind& kind) {
  const AttentionLoad load = load_of_trial(kind);
  const FusedSlice backward = slice_of_trial(packed_shape(load), kind.form);
  if (std::string refusal = refusal_of_plans(backward, kAttentionScratchBytes); !refusal.empty())
    return refusal;
  FusedSlice forward = backward;
  forward.shape = backward.shape.forward();

  TrialMemory memory(backend_);
  const kernel::AttentionBackward inputs = inputs_of_trial(load, kind.form, memory);
  const kernel::AttentionBackward fused = with_results(inputs, memory),
                                  blocked = with_results(inputs, memory);
  // A plan that relies on what its workspace holds then fails the trial.
  const auto run_on_spoilt_memory = [&](const FusedSlice& slice, const kernel::AttentionBackward& pass) {
    for (const FusedShape& shape : slice.shapes()) backend_.run(kernel::Fill{runner_.room_for(shape), NAN});
    runner_.run(slice, pass);
  };
  run_on_spoilt_memory(forward, {.forward = fused.forward});
  run_on_spoilt_memory(backward, fused);
  run_blocked(queue_, matmul_, blocked.forward);
  run_blocked(queue_, matmul_, blocked);
  for (const auto& [name, expected, actual] :
       {std::tuple{"output", blocked.forward.out, fused.forward.out},
        {"query gradient", blocked.query_gradient, fused.query_gradient},
        {"key gradient", blocked.key_gradient, fused.key_gradient},
        {"value gradient", blocked.value_gradient, fused.value_gradient},
        {"gradient of the sinks", blocked.sink_terms, fused.sink_terms}}) {
    if (!expected) continue;
    if (std::string difference = memory.difference(name, expected, actual); !difference.empty())
      return difference;
  }
  return "";
}

}  // namespace braid::cuda
