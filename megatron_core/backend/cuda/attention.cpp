#include "megatron_core/backend/cuda/attention.h"

#include <fmt/core.h>

#include "megatron_core/backend/cuda/blocked_attention.h"

namespace braid::cuda {
namespace {

bool is_aligned_for_fusing(const std::vector<Tensor>& tensors) {
  for (size_t role = 0; role < tensors.size(); ++role) {
    const Tensor& tensor = tensors[role];
    const int64_t row_bytes = role == kStatistics ? 0 : tensor.stride() * size_of(tensor.dtype());
    if ((reinterpret_cast<uintptr_t>(tensor.address()) | row_bytes) % 16 != 0) return false;
  }
  return true;
}

FusedShape whole_shape(const kernel::Attention& op, const std::vector<Tensor>& tensors) {
  FusedShape shape{.dtype = op.query.dtype(),
                   .is_backward = tensors.size() == kRoles,
                   .heads = op.query.columns() / op.head_size,
                   .key_heads = op.key.columns() / op.head_size,
                   .head_size = op.head_size,
                   .rules = op.rules,
                   .has_dropout = op.dropout.probability > 0};
  for (size_t role = 0; role < tensors.size(); ++role)
    shape.row_strides[role] = role == kStatistics ? 0 : tensors[role].stride();
  return shape;
}

}  // namespace

bool may_be_dense(const std::vector<int32_t>& segment_offsets) {
  constexpr int32_t kLengthUnit = 64;
  for (size_t i = 1; i < segment_offsets.size(); ++i) {
    if (segment_offsets[i] - segment_offsets[i - 1] != segment_offsets[1]) return false;
  }
  return segment_offsets[1] % kLengthUnit == 0;
}

Attention::Kind Attention::kind_of(const FusedShape& shape, FusedForm form, bool has_sinks) {
  return {shape.dtype,
          shape.head_size,
          shape.heads / shape.key_heads,
          form,
          shape.rules.window > 0,
          shape.rules.cap > 0,
          shape.has_dropout,
          has_sinks};
}

// Only the slices that cannot be fused take the blocked path, and neighbours among them take it together.
void Attention::run(const kernel::AttentionBackward& op) {
  const kernel::Attention& forward = op.forward;
  if (is_invariant_ || forward.query.dtype() == DType::Float32) return run_on_blocked_path(op);
  const std::vector<Tensor> tensors = tensors_by_role(op);
  const FusedShape whole = whole_shape(forward, tensors);
  std::vector<Range> blocked;
  for (const FusedSlice& slice :
       cut_into_slices(whole, form_for(whole, forward), forward.segment_offsets, workspace_bytes_)) {
    std::string refusal = refusal_of(slice, static_cast<bool>(forward.sinks));
    if (refusal.empty() && !is_aligned_for_fusing(tensors)) refusal = "the heads are not aligned to 16 bytes";
    if (refusal.empty()) {
      runner_.run(slice, op);
      continue;
    }
    if (told_ && told_->insert(refusal).second)
      fmt::print(stderr, "note: some attention takes the blocked path, since {}\n", refusal);
    if (blocked.empty() || blocked.back().end != slice.segments.begin) blocked.push_back(slice.segments);
    blocked.back().end = slice.segments.end;
  }
  for (const Range segments : blocked) run_on_blocked_path(part_for_segments(op, segments));
}

void Attention::run_on_blocked_path(const kernel::AttentionBackward& op) {
  is_backward_pass(op) ? run_blocked(queue_, matmul_, op, workspace_bytes_)
                       : run_blocked(queue_, matmul_, op.forward, workspace_bytes_);
}

// NVIDIA vouches for empty segments only from cuDNN 9.25 on, so a failed trial is repeated without them.
FusedForm Attention::ragged_form(const FusedShape& whole, bool has_sinks) {
  const auto passes = [&](FusedForm form) { return why_not_fused(kind_of(whole, form, has_sinks)).empty(); };
  return !passes(FusedForm::Ragged) && passes(FusedForm::RaggedWithoutSpares) ? FusedForm::RaggedWithoutSpares
                                                                              : FusedForm::Ragged;
}

// The form depends on nothing that an operation's two passes could see differently, since they must agree on
// the order of the statistics.
FusedForm Attention::form_for(const FusedShape& whole, const kernel::Attention& op) {
  if (op.segment_offsets == usual_offsets_) return FusedForm::Dense;
  const bool has_sinks = static_cast<bool>(op.sinks);
  const FusedForm ragged = ragged_form(whole, has_sinks);
  return why_not_fused(kind_of(whole, ragged, has_sinks)).empty() || !may_be_dense(op.segment_offsets)
             ? ragged
             : FusedForm::Dense;
}

std::string Attention::refusal_of(const FusedSlice& slice, bool has_sinks) {
  for (const FusedShape& shape : slice.shapes()) {
    if (const std::string& verdict = why_not_fused(kind_of(shape, slice.form, has_sinks)); !verdict.empty())
      return verdict;
  }
  return refusal_of_plans(slice, workspace_bytes_);
}

// A fused backward pass reads the statistics, which the blocked forward pass does not write, so it needs both
// plans.
std::string Attention::refusal_of_plans(const FusedSlice& slice, int64_t most_bytes) {
  for (const FusedShape& own : slice.shapes()) {
    for (const FusedShape& shape : {own.forward(), own}) {
      const FusedPlan plan = fused_.plan(shape);
      if (!plan.refusal.empty()) return plan.refusal;
      if (plan.workspace_bytes + shape.mask_bytes() > most_bytes)
        return fmt::format("cuDNN would need more than {} MiB for one call", most_bytes >> 20);
    }
  }
  return "";
}

const std::string& Attention::why_not_fused(const Kind& kind) {
  if (const auto found = verdicts_.find(kind); found != verdicts_.end()) return found->second;
  return verdicts_[kind] =
             kind.dtype == DType::Float32 ? "cuDNN has no fused attention in fp32" : try_both(kind);
}

}  // namespace braid::cuda
