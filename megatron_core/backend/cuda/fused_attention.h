// cuDNN's fused attention, where this build has it.
#pragma once

#include <string>

#include "megatron_core/backend/cuda/queue.h"
#include "megatron_core/backend/operations.h"

namespace braid::cuda {

// It takes 16-bit segments of one length, without dropout or a past.
class FusedAttention : Pinned {
 public:
  virtual ~FusedAttention() = default;

  // Each returns an empty text, or else why it has queued nothing. A backward pass is taken only if the
  // forward pass was.
  virtual std::string run(const kernel::Attention& op) = 0;
  virtual std::string run(const kernel::AttentionBackward& op) = 0;
};

std::unique_ptr<FusedAttention> make_fused_attention(Queue& queue);

}  // namespace braid::cuda
