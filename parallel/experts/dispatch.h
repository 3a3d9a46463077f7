// The way of one micro-batch's tokens to their experts, and back. Copies of the tokens are sorted by expert
// on the device, and travel by all-to-all to the rank that holds the expert.
#pragma once

#include "megatron_core/autograd/expert_rows.h"
#include "megatron_core/autograd/ops.h"
#include "parallel/experts/row_exchange.h"

namespace braid {

// Every rank of the expert group makes the same calls, also a rank that sends or receives no token.
class Dispatch {
 public:
  // `chosen` is int32 [tokens, experts for each]. In a group of several ranks, the host waits once, for the
  // sizes of the messages. The rank sends only these `rows` of the micro-batch, and its variables have only
  // those.
  Dispatch(Pass& pass, const Tensor& chosen, Range rows, int64_t experts, const RankGroups& groups);

  // The copies that this rank's experts take.
  const std::shared_ptr<const ExpertRows>& rows() const { return rows_; }
  // Returns the experts' input.
  Variable send(const Variable& tokens) const;
  // Brings the experts' output back, and sums each token's copies by `weights`, which is [rows, experts].
  Variable bring_back(Variable copies, const Variable& weights) const;

 private:
  void count_messages(const kernel::SortCopies& own);
  // Takes rows to their experts' ranks, or back.
  Variable exchange(const Variable& rows, bool returns) const;

  Pass& pass_;
  const RankGroups& groups_;
  Communicator& group_;
  ops::RowCopies sorted_;  // from this rank's tokens to their copies
  Tensor weight_places_;   // for each of those copies, its element of the weights
  RowExchange way_there_;
  ops::RowCopies regrouped_;  // from the order of arrival, by sender, to the order by expert
  std::shared_ptr<const ExpertRows> rows_;
};

}  // namespace braid
