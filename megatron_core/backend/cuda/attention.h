// Attention on the GPU. The fused path (cuDNN) runs where it applies and has matched the blocked path in a
// trial. The blocked path runs everywhere else.
#pragma once

#include <map>
#include <set>

#include "megatron_core/backend/attention_load.h"
#include "megatron_core/backend/backend.h"
#include "megatron_core/backend/cuda/fused_slices.h"
#include "megatron_core/backend/cuda/matmul.h"

namespace braid::cuda {

class Attention : Pinned {
 public:
  struct Kind {
    DType dtype;
    int64_t head_size;
    int64_t group;  // query heads for each key head
    bool is_ragged;
    bool has_window = false;

    auto operator<=>(const Kind&) const = default;
  };

  // `backend` owns this object. It copies offsets to the GPU, and lends memory for the trials.
  Attention(Backend& backend, Queue& queue, Matmul& matmul, FusedAttention& fused, int64_t workspace_bytes)
      : backend_(backend), queue_(queue), matmul_(matmul), fused_(fused), workspace_bytes_(workspace_bytes) {}

  void run(const kernel::Attention& op);
  void run(const kernel::AttentionBackward& op);

  // cuDNN's plan depends on a batch's other segments, so exact mode cannot use it.
  void make_invariant() { is_invariant_ = true; }

  // Runs the trials, and builds every plan that the load can need, so that no step has to. Returns words that
  // complete "attention is ...": which path each kind of batch takes, and why.
  std::string prepare(const AttentionLoad& load);
  // Why the fused path is not used for this kind of attention; empty if it is used. The first call for a
  // 16-bit kind compares both paths on a small input.
  const std::string& why_not_fused(const Kind& kind);

 private:
  // The fused calls of an operation; or no slices, and the reason.
  struct Route {
    std::vector<FusedSlice> slices;
    std::string refusal;
  };
  using Tensors = std::vector<Tensor>;  // by Role

  static Tensors tensors_of(const kernel::Attention& op);
  static Tensors tensors_of(const kernel::AttentionBackward& op);
  static FusedShape shape_of(const kernel::Attention& op, const Tensors& tensors);

  static Kind kind_of(const FusedShape& shape, bool is_ragged);

  Route plan_slices(const FusedShape& whole, const std::vector<int32_t>& segment_offsets);
  Route plan_after_trial(const FusedShape& whole, const std::vector<int32_t>& segment_offsets);
  bool run_if_fused(const kernel::Attention& op, const Tensors& tensors);
  void run_slices(const std::vector<FusedSlice>& slices, const Tensors& tensors);
  void upload_offsets(const FusedSlice& slice, FusedCall& call);
  Tensor workspace_for(const FusedShape& shape);
  std::string try_both(const Kind& kind);

  Backend& backend_;
  Queue& queue_;
  Matmul& matmul_;
  FusedAttention& fused_;
  int64_t workspace_bytes_;
  bool is_invariant_ = false;
  std::map<Kind, std::string> verdicts_;
  std::vector<int32_t> prepared_dense_;        // the segment offsets of the load's usual micro-batch
  std::optional<std::set<std::string>> told_;  // the refusals that the user knows of; absent until `prepare`
};

}  // namespace braid::cuda
