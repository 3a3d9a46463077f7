#include "megatron_core/backend/cuda/attention.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "megatron_core/backend/cuda/blocked_attention.h"

namespace braid::cuda {
namespace {

// Dense plans are built for exact shapes, so they are not worth it for lengths that may never come again.
constexpr int32_t kDenseLengthUnit = 64;

bool may_be_dense(const std::vector<int32_t>& offsets) {
  for (size_t i = 1; i < offsets.size(); ++i) {
    if (offsets[i] - offsets[i - 1] != offsets[1]) return false;
  }
  return offsets[1] % kDenseLengthUnit == 0;
}

bool is_aligned_for_fusing(const std::vector<Tensor>& tensors) {
  for (size_t role = 0; role < tensors.size(); ++role) {
    const Tensor& tensor = tensors[role];
    const int64_t row_bytes = role == kStatistics ? 0 : tensor.stride() * size_of(tensor.dtype());
    if ((reinterpret_cast<uintptr_t>(tensor.address()) | row_bytes) % 16 != 0) return false;
  }
  return true;
}

}  // namespace

Attention::Tensors Attention::tensors_of(const kernel::Attention& op) {
  return {op.query, op.key, op.value, op.out, op.log_sum_exp};
}

Attention::Tensors Attention::tensors_of(const kernel::AttentionBackward& op) {
  Tensors tensors = tensors_of(op.forward);
  tensors.insert(tensors.end(), {op.out_gradient, op.query_gradient, op.key_gradient, op.value_gradient});
  return tensors;
}

FusedShape Attention::shape_of(const kernel::Attention& op, const Tensors& tensors) {
  FusedShape shape{.dtype = op.query.dtype(),
                   .is_backward = tensors.size() == kRoles,
                   .heads = op.query.columns() / op.head_size,
                   .key_heads = op.key.columns() / op.head_size,
                   .head_size = op.head_size,
                   .rules = op.rules};
  for (size_t role = 0; role < tensors.size(); ++role)
    shape.row_strides[role] = role == kStatistics ? 0 : tensors[role].stride();
  return shape;
}

Attention::Kind Attention::kind_of(const FusedShape& shape, bool is_ragged) {
  return {shape.dtype, shape.head_size, shape.heads / shape.key_heads, is_ragged, shape.rules.window > 0};
}

void Attention::run(const kernel::Attention& op) {
  if (!run_if_fused(op, tensors_of(op))) run_blocked(queue_, matmul_, op);
}

void Attention::run(const kernel::AttentionBackward& op) {
  if (!run_if_fused(op.forward, tensors_of(op))) run_blocked(queue_, matmul_, op);
}

// Whether an operation is dense or ragged depends on nothing that its two passes could see differently, since
// they must agree on the order of the statistics.
bool Attention::run_if_fused(const kernel::Attention& op, const Tensors& tensors) {
  if (is_invariant_ || op.dropout.probability > 0 || op.rules.cap > 0 || op.sinks ||
      op.query.dtype() == DType::Float32)
    return false;
  FusedShape whole = shape_of(op, tensors);
  whole.is_ragged = op.segment_offsets != prepared_dense_ &&
                    (!may_be_dense(op.segment_offsets) || why_not_fused(kind_of(whole, true)).empty());
  Route route = plan_after_trial(whole, op.segment_offsets);
  if (route.refusal.empty() && !is_aligned_for_fusing(tensors))
    route = {.refusal = "the heads are not aligned to 16 bytes"};
  if (told_ && !route.refusal.empty() && told_->insert(route.refusal).second)
    fmt::print(stderr, "note: some attention takes the blocked path, since {}\n", route.refusal);
  run_slices(route.slices, tensors);
  return route.refusal.empty();
}

Attention::Route Attention::plan_after_trial(const FusedShape& whole,
                                             const std::vector<int32_t>& segment_offsets) {
  const std::string& verdict = why_not_fused(kind_of(whole, whole.is_ragged));
  return verdict.empty() ? plan_slices(whole, segment_offsets) : Route{.refusal = verdict};
}

// A fused backward pass reads the statistics, which the blocked forward pass does not write, so it needs both
// plans.
Attention::Route Attention::plan_slices(const FusedShape& whole,
                                        const std::vector<int32_t>& segment_offsets) {
  const std::string too_large = fmt::format(
      "cuDNN's backward pass would need more than {} MiB for one key head", workspace_bytes_ >> 20);
  Route route{cut_into_slices(whole, segment_offsets, workspace_bytes_)};
  if (route.slices.empty()) return {.refusal = too_large};
  const auto refusal_of = [&](const FusedShape& shape) {
    const FusedPlan plan = fused_.plan(shape);
    return plan.workspace_bytes > workspace_bytes_ ? too_large : plan.refusal;
  };
  route.refusal = refusal_of(route.slices.front().shape.forward());
  if (route.refusal.empty() && whole.is_backward) route.refusal = refusal_of(route.slices.front().shape);
  if (!route.refusal.empty()) route.slices.clear();
  return route;
}

void Attention::run_slices(const std::vector<FusedSlice>& slices, const Tensors& tensors) {
  for (const FusedSlice& slice : slices) {
    const FusedShape& shape = slice.shape;
    FusedCall call{.shape = shape, .workspace = workspace_for(shape).address()};
    for (int role = 0; role < shape.roles(); ++role) {
      const Tensor& tensor = tensors[role];
      const int64_t first_head =
          slice.first_key_head * shape.layout_of(Role(role)).dimensions[1] / shape.key_heads;
      const int64_t in_rows =
          first_head * (role == kStatistics ? slice.segment_offsets.back() : shape.head_size);
      call.tensors[role] =
          tensor.address() + (slice.first_row * tensor.stride() + in_rows) * size_of(tensor.dtype());
    }
    if (shape.is_ragged) upload_offsets(slice, call);
    fused_.run(call);
  }
}

// One copy carries a row of offsets for each role, and then a row with the lengths.
void Attention::upload_offsets(const FusedSlice& slice, FusedCall& call) {
  const FusedShape& shape = slice.shape;
  const int64_t width = round_up(shape.batch + 1, 2);  // keeps each row aligned to 16 bytes
  const auto row_of = [&](int64_t segment) {
    return slice.segment_offsets[std::min(segment, std::ssize(slice.segment_offsets) - 1)];
  };
  std::vector<int64_t> table((shape.roles() + 1) * width);
  const Tensor on_gpu = queue_.scratch(Queue::Scratch::Partial, DType::Int32, shape.roles() + 1, 2 * width);
  for (int role = 0; role < shape.roles(); ++role) {
    for (int64_t segment = 0; segment <= shape.batch; ++segment)
      table[role * width + segment] = row_of(segment) * shape.layout_of(Role(role)).strides[2];
    call.offsets[role] = on_gpu.slice_rows({role, role + 1}).address();
  }
  std::vector<int32_t> lengths(shape.batch);
  for (int64_t segment = 0; segment < shape.batch; ++segment)
    lengths[segment] = row_of(segment + 1) - row_of(segment);
  std::memcpy(&table[shape.roles() * width], lengths.data(), lengths.size() * sizeof(int32_t));
  call.lengths = on_gpu.slice_rows({shape.roles(), shape.roles() + 1}).address();
  backend_.write(table.data(), on_gpu);
}

Tensor Attention::workspace_for(const FusedShape& shape) { return fused_.plan(shape).workspace(queue_); }

const std::string& Attention::why_not_fused(const Kind& kind) {
  if (const auto found = verdicts_.find(kind); found != verdicts_.end()) return found->second;
  return verdicts_[kind] =
             kind.dtype == DType::Float32 ? "cuDNN has no fused attention in fp32" : try_both(kind);
}

std::string Attention::prepare(const AttentionLoad& load) {
  std::set<std::string>& told = told_ ? *told_ : told_.emplace();
  if (is_invariant_) return "blocked, since cuDNN's bits could depend on the layout";
  if (load.has_dropout) return "blocked, since cuDNN's dropout would draw other bits";
  if (load.rules.cap > 0) return "blocked, since its scores have a soft cap";
  if (load.has_sinks) return "blocked, since its softmax has sinks";
  FusedShape whole = packed_shape(load.dtype, load.heads, load.key_heads, load.head_size);
  whole.rules = load.rules;
  whole.is_backward = true;
  const auto refusal_of = [&](bool is_ragged, const std::vector<int32_t>& offsets) {
    whole.is_ragged = is_ragged;
    return *told.insert(plan_after_trial(whole, offsets).refusal).first;
  };

  std::vector<int32_t> usual;
  for (int64_t sample = 0; sample <= load.whole_samples; ++sample)
    usual.push_back(static_cast<int32_t>(sample * load.longest));
  if (load.whole_samples > 0 && may_be_dense(usual) && refusal_of(false, usual).empty())
    prepared_dense_ = usual;

  int64_t reach = 0;  // of the ragged plans, in tokens
  std::string refusal;
  while (reach < load.longest && refusal.empty()) {
    const int64_t bucket = length_bucket(reach + 1);
    refusal = refusal_of(true, {0, static_cast<int32_t>(bucket)});
    if (refusal.empty()) reach = bucket;
  }
  if (refusal.empty()) return "cuDNN's, for every batch";

  std::string fused;
  if (!prepared_dense_.empty()) fused = fmt::format("whole samples of {} tokens", load.longest);
  if (reach > 0)
    fused += fmt::format("{}segments of up to {} tokens", fused.empty() ? "" : " and for ", reach);
  return (fused.empty() ? "" : "cuDNN's for " + fused + ", and otherwise ") + "blocked, since " + refusal;
}

}  // namespace braid::cuda
