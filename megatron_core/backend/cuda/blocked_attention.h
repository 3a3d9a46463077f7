// Attention on cuBLASLt and braid's softmax kernel. It takes every case, in memory that is linear in the
// sequence.
#pragma once

#include "megatron_core/backend/cuda/matmul.h"

namespace braid::cuda {

void run_blocked(Queue& queue, Matmul& matmul, const kernel::Attention& op);
// It needs nothing from the forward pass, so that may have been the fused one.
void run_blocked(Queue& queue, Matmul& matmul, const kernel::AttentionBackward& op);

}  // namespace braid::cuda
