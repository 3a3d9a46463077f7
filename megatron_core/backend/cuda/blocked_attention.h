// Blocked attention, on cuBLASLt and braid's softmax kernel. This path takes every case, in memory that is
// linear in the sequence length. It takes as many key heads at once as keep its scores within
// `scratch_bytes`, and at least one.
#pragma once

#include "megatron_core/backend/attention_load.h"
#include "megatron_core/backend/cuda/attention_parts.h"
#include "megatron_core/backend/cuda/matmul.h"

namespace braid::cuda {

// With a single segment, the keys and values may begin with more rows: the tokens before the first query.
void run_blocked(Queue& queue, Matmul& matmul, const kernel::Attention& op,
                 int64_t scratch_bytes = kAttentionScratchBytes);
// The backward pass reads no output of the forward pass, so it may follow a fused forward pass.
void run_blocked(Queue& queue, Matmul& matmul, const kernel::AttentionBackward& op,
                 int64_t scratch_bytes = kAttentionScratchBytes);

// Takes the scratch memory that the load's longest segments will need.
void reserve_for_blocked(Queue& queue, const AttentionLoad& load, int64_t scratch_bytes);

}  // namespace braid::cuda
