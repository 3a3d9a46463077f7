// The way of one micro-batch's tokens to their experts, and back. Copies of the tokens are sorted by expert,
// and travel by all-to-all to the rank that holds it. Each expert then multiplies all of its copies at once.
#pragma once

#include "megatron_core/autograd/ops.h"
#include "parallel/comm/communicator.h"

namespace braid {

// Every rank of the expert group makes the same calls, also a rank that sends or receives no token.
class Dispatch {
 public:
  struct Load {
    int64_t expert = 0;  // counted from this rank's first
    std::shared_ptr<const OtherRows> rows;
  };

  // `chosen` is [tokens, each]. The host waits for the other ranks' counts.
  Dispatch(Pass& pass, std::span<const int32_t> chosen, int64_t each, int64_t experts, Communicator& group);

  // This rank's experts that have any token.
  const std::vector<Load>& loads() const { return loads_; }
  // Returns the input of each load.
  std::vector<Variable> send(const Variable& tokens) const;
  // Brings each load's output back, and sums each token's copies by `weights`, which is [rows, experts].
  // `has_backward` says whether any rank's outputs could need a gradient.
  Variable bring_back(const std::vector<Variable>& outputs, int64_t width, const Variable& weights,
                      bool has_backward) const;

 private:
  // Returns the coordinates of the copies that this rank's experts take, sorted by expert. `counts` has the
  // copies for each of all experts, and is left with those that each of this rank's takes.
  std::vector<int32_t> meet_other_ranks(const std::vector<int32_t>& coordinates,
                                        std::vector<uint64_t>& counts);

  Pass& pass_;
  Communicator& group_;
  ops::RowCopies sorted_;                 // from this rank's tokens to their copies
  Tensor weight_places_;                  // for each of those copies, its element of the weights
  std::vector<int64_t> sent_, received_;  // rows, for each member of the group
  ops::RowCopies regrouped_;              // from the order of arrival, by sender, to the order by expert
  std::vector<Load> loads_;
};

}  // namespace braid
