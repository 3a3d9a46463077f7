// cuDNN's fused attention, where this build has it.
#pragma once

#include <string>

#include "megatron_core/backend/cuda/queue.h"
#include "megatron_core/backend/operations.h"

namespace braid::cuda {

// The fused path takes 16-bit segments of equal length, without dropout or cached keys and values.
class FusedAttention : Pinned {
 public:
  virtual ~FusedAttention() = default;

  // Each `run` returns an empty string on success, or else the reason why it queued nothing. A backward pass
  // is accepted only if its forward pass was.
  virtual std::string run(const kernel::Attention& op) = 0;
  virtual std::string run(const kernel::AttentionBackward& op) = 0;
};

std::unique_ptr<FusedAttention> make_fused_attention(Queue& queue);

}  // namespace braid::cuda
