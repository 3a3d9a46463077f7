// The rows that a layer's experts work on: copies of tokens, sorted by expert. On such rows every parameter
// is a stack, with one matrix or vector for each expert, and each row meets its own expert's. The linear
// operations, `scale_columns` and dropout heed this, so an adapter needs little more than stacked parameters.
#pragma once

#include "megatron_core/autograd/pass.h"

namespace braid {

struct ExpertRows {
  using Label = kernel::SortCopies::Label;

  Tensor offsets, labels;  // as in kernel::SortCopies

  // From labels on the host, which are sorted by expert.
  static std::shared_ptr<const ExpertRows> upload(Device& device, std::span<const int32_t> labels,
                                                  int64_t experts);
  // Waits for the device.
  std::vector<int32_t> read_labels(Device& device) const;

  int64_t count() const { return offsets.size() - 1; }
  Tensor coordinates() const { return labels.slice_columns({Label::kSample, Label::kExpert}); }
  Tensor experts() const { return labels.slice_columns({Label::kExpert, Label::kLabels}); }

  // For each row, its expert's row of `table`.
  Tensor spread(Device& device, const Tensor& table) const;
};

// How many matrices a parameter stacks where it meets these rows, which are null outside the experts.
inline int64_t stack_size(const ExpertRows* rows) { return rows != nullptr ? rows->count() : 1; }

// A parameter's weight or gradient as a stack in the sense of kernel::GroupedGemm, with these rows of each
// of its `count` matrices.
inline Tensor as_stack(const Tensor& whole, int64_t count, Range rows) {
  return whole.reshape(count, whole.size() / count)
      .slice_columns({rows.begin * whole.columns(), rows.end * whole.columns()});
}

}  // namespace braid
