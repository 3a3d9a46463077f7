// Where experts are split over fewer ranks than the other layers, the tensor ranks divide the tokens among
// them instead, so that each token travels to its experts once. Every tensor rank routes all tokens, and then
// takes its own run of rows.
#pragma once

#include "megatron_core/autograd/pass.h"
#include "parallel/rank_context.h"

namespace braid {

class TokenPart {
 public:
  TokenPart(Pass& pass, const RankGroups& groups);

  Range rows() const { return rows_; }
  // Takes these rows of a variable inside the tensor-parallel region.
  Variable take(const Variable& whole) const;
  // The reverse. The result is this rank's term of the region's sum, or in exact mode the whole sum.
  Variable put_back(const Variable& part) const;

 private:
  bool is_all() const { return groups_.expert_tensor().size() == groups_.tensor().size(); }
  Tensor widened(const Tensor& part, DType dtype, int64_t columns) const;

  Pass& pass_;
  const RankGroups& groups_;
  Range rows_;
};

}  // namespace braid
