// Attention::try_both: the fused path is used only after it has matched the blocked path on this GPU.
#include <cmath>

#include "megatron_core/backend/cuda/attention.h"
#include "megatron_core/backend/cuda/blocked_attention.h"
#include "megatron_core/backend/cuda/trial_memory.h"

namespace braid::cuda {

std::string Attention::try_both(const Kind& kind) {
  // The ragged trial has unequal lengths, a single token and spare segments.
  const std::vector<int32_t> offsets =
      kind.is_ragged ? std::vector{0, 1, 150, 333} : std::vector{0, 192, 384};
  const int64_t rows = offsets.back();
  FusedShape whole = packed_shape(kind.dtype, 2 * kind.group, 2, kind.head_size);
  whole.is_ragged = kind.is_ragged;
  // The window is so short that an error of one key shows.
  if (kind.has_window) whole.rules.window = 9;
  const Route forward = plan_slices(whole.forward(), offsets);
  whole.is_backward = true;
  const Route backward = plan_slices(whole, offsets);
  if (!backward.refusal.empty()) return backward.refusal;

  const Range queries{0, 2 * kind.group * kind.head_size};
  const Range keys{queries.end, queries.end + 2 * kind.head_size};
  const Range values = keys.shifted(keys.size());

  TrialMemory memory(backend_);
  const auto empty = [&](DType dtype, int64_t columns) { return memory.empty(dtype, rows, columns); };
  const Tensor packed = memory.random(kind.dtype, rows, values.end);
  const Tensor out_gradient = memory.random(kind.dtype, rows, queries.size());
  const auto passes = [&] {
    const Tensor gradients = empty(kind.dtype, values.end);
    return kernel::AttentionBackward{{.query = packed.slice_columns(queries),
                                      .key = packed.slice_columns(keys),
                                      .value = packed.slice_columns(values),
                                      .segment_offsets = offsets,
                                      .head_size = kind.head_size,
                                      .out = empty(kind.dtype, queries.size()),
                                      .log_sum_exp = empty(DType::Float32, 2 * kind.group),
                                      .rules = whole.rules},
                                     out_gradient,
                                     gradients.slice_columns(queries),
                                     gradients.slice_columns(keys),
                                     gradients.slice_columns(values)};
  };
  const kernel::AttentionBackward fused = passes();
  const kernel::AttentionBackward blocked = passes();
  // A plan that relies on what its workspace holds then fails the trial.
  for (const auto& [route, tensors] :
       {std::pair{&forward, tensors_of(fused.forward)}, {&backward, tensors_of(fused)}}) {
    backend_.run(kernel::Fill{workspace_for(route->slices.front().shape), NAN});
    run_slices(route->slices, tensors);
  }
  run_blocked(queue_, matmul_, blocked.forward);
  run_blocked(queue_, matmul_, blocked);
  for (const auto& [name, expected, actual] :
       {std::tuple{"output", blocked.forward.out, fused.forward.out},
        {"query gradient", blocked.query_gradient, fused.query_gradient},
        {"key gradient", blocked.key_gradient, fused.key_gradient},
        {"value gradient", blocked.value_gradient, fused.value_gradient}}) {
    if (std::string difference = memory.difference(name, expected, actual); !difference.empty())
      return difference;
  }
  return "";
}

}  // namespace braid::cuda
