// Blocked attention, on cuBLASLt and braid's softmax kernel. This path takes every case, in memory that is
// linear in the sequence length.
#pragma once

#include "megatron_core/backend/cuda/matmul.h"

namespace braid::cuda {

// With a single segment, the keys and values may begin with more rows: the tokens before the first query.
void run_blocked(Queue& queue, Matmul& matmul, const kernel::Attention& op);
// The backward pass reads no output of the forward pass, so it may follow a fused forward pass.
void run_blocked(Queue& queue, Matmul& matmul, const kernel::AttentionBackward& op);

}  // namespace braid::cuda
