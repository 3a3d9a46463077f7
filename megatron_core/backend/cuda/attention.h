// Attention on the GPU. The fused path (cuDNN) runs where it applies and has matched the blocked path in a
// trial. The blocked path runs everywhere else.
#pragma once

#include <map>
#include <optional>

#include "megatron_core/backend/cuda/fused_runner.h"
#include "megatron_core/backend/cuda/matmul.h"

namespace braid::cuda {

class Attention : Pinned {
 public:
  // What has a trial of its own.
  struct Kind {
    DType dtype;
    int64_t head_size;
    int64_t group;  // query heads for each key head
    FusedForm form;
    bool has_window = false;
    bool has_cap = false;
    bool has_dropout = false;
    bool has_sinks = false;

    auto operator<=>(const Kind&) const = default;
  };

  // `backend` owns this object. It copies offsets to the GPU, and lends memory for the trials.
  Attention(Backend& backend, Queue& queue, Matmul& matmul, FusedAttention& fused, int64_t workspace_bytes)
      : backend_(backend), queue_(queue), matmul_(matmul), fused_(fused), workspace_bytes_(workspace_bytes) {}

  void run(const kernel::Attention& op) { run(kernel::AttentionBackward{.forward = op}); }
  void run(const kernel::AttentionBackward& op);

  // cuDNN's plan depends on a batch's other segments, so exact mode cannot use it.
  void make_invariant() { is_invariant_ = true; }

  // Runs the trials, builds the plans and takes the scratch memory that the load can need, so that no step
  // has to. Returns words that complete "attention is ...": which path each kind of batch takes, and why.
  std::string prepare(const AttentionLoad& load);
  // Why the fused path is not used for this kind of attention; empty if it is used. The first call for a
  // 16-bit kind compares both paths on a small input.
  const std::string& why_not_fused(const Kind& kind);

 private:
  class Preparation;

  static Kind kind_of(const FusedShape& shape, FusedForm form, bool has_sinks);

  FusedForm ragged_form(const FusedShape& whole, bool has_sinks);
  FusedForm form_for(const FusedShape& whole, const kernel::Attention& op);
  // Why the slice cannot be fused; empty if it can. The second leaves out the trials.
  std::string refusal_of(const FusedSlice& slice, bool has_sinks);
  std::string refusal_of_plans(const FusedSlice& slice, int64_t most_bytes);
  void run_on_blocked_path(const kernel::AttentionBackward& op);
  std::string try_both(const Kind& kind);

  Backend& backend_;
  Queue& queue_;
  Matmul& matmul_;
  FusedAttention& fused_;
  FusedRunner runner_{backend_, queue_, fused_};
  int64_t workspace_bytes_;
  bool is_invariant_ = false;
  std::map<Kind, std::string> verdicts_;
  std::vector<int32_t> usual_offsets_;         // of the load's usual micro-batch, if that is dense
  std::optional<std::set<std::string>> told_;  // the refusals that the user knows of; absent until `prepare`
};

// Dense plans are built for exact shapes, so they are not worth it for lengths that may never come again.
bool may_be_dense(const std::vector<int32_t>& segment_offsets);

}  // namespace braid::cuda
