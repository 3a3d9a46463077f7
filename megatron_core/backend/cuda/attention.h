// Attention on the GPU. The fused path (cuDNN) runs where it applies and has matched the blocked path in a
// trial. The blocked path runs everywhere else.
#pragma once

#include <map>

#include "megatron_core/backend/backend.h"
#include "megatron_core/backend/cuda/fused_attention.h"
#include "megatron_core/backend/cuda/matmul.h"

namespace braid::cuda {

class Attention : Pinned {
 public:
  struct Kind {
    DType dtype;
    int64_t head_size;
    int64_t group;  // query heads for each key head

    auto operator<=>(const Kind&) const = default;
  };

  // `backend` owns this object, and lends memory for the trial that compares the two paths.
  Attention(Backend& backend, Queue& queue, Matmul& matmul, std::unique_ptr<FusedAttention> fused)
      : backend_(backend), queue_(queue), matmul_(matmul), fused_(std::move(fused)) {}

  void run(const kernel::Attention& op);
  void run(const kernel::AttentionBackward& op);
  // Why the fused path is not used for this kind of attention; empty if it is used. The first call for a
  // 16-bit kind compares both paths on a small input.
  const std::string& why_not_fused(const Kind& kind);

 private:
  bool may_fuse(const kernel::Attention& op);
  std::string try_both(const Kind& kind);

  Backend& backend_;
  Queue& queue_;
  Matmul& matmul_;
  std::unique_ptr<FusedAttention> fused_;
  std::map<Kind, std::string> verdicts_;
};

}  // namespace braid::cuda
