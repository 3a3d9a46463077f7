// The parts of an attention operation, each of which is an operation itself. A forward pass is given as an
// AttentionBackward that has no gradients.
#pragma once

#include "megatron_core/backend/operations.h"

namespace braid::cuda {

// The bound on the scratch memory that either path of attention takes for scores.
inline constexpr int64_t kAttentionScratchBytes = int64_t{2} << 30;

inline bool is_backward_pass(const kernel::AttentionBackward& op) {
  return static_cast<bool>(op.out_gradient);
}

int64_t longest_segment(const std::vector<int32_t>& segment_offsets);

// Each part has a piece of `log_sum_exp` without gaps, in which it may keep any order.
kernel::AttentionBackward part_for_segments(kernel::AttentionBackward op, Range segments);
kernel::AttentionBackward part_for_key_heads(kernel::AttentionBackward op, Range key_heads);

}  // namespace braid::cuda
