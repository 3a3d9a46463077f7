// Attention by the fused path where that applies and has proved itself, and by the blocked path elsewhere.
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

  // `backend` is the one that this belongs to, and lends memory for the trial.
  Attention(Backend& backend, Queue& queue, Matmul& matmul, std::unique_ptr<FusedAttention> fused)
      : backend_(backend), queue_(queue), matmul_(matmul), fused_(std::move(fused)) {}

  void run(const kernel::Attention& op);
  void run(const kernel::AttentionBackward& op);
  // Empty if the fused path is used for this kind. The first time, it tries both paths on a small input.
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
