// The all-to-all that takes rows from rank to rank of an expert group. The ranks that split an expert have
// the same rows to send, so each sends only its share of the columns, and they join the shares afterwards
// over their own, faster link.
#pragma once

#include "parallel/rank_context.h"

namespace braid {

struct RowExchange {
  // What the ranks that split an expert hold: each the same values, or each one term of a sum.
  enum class Values { Same, Terms };

  std::vector<int64_t> sent, received;  // rows, for each member of the expert group

  RowExchange reversed() const { return {received, sent}; }
  // Sends all columns.
  Tensor run_whole(const RankContext& context, const Tensor& rows) const;
  // The result is of the same kind as `rows`.
  Tensor run(const RankContext& context, const Tensor& rows, Values values) const;
};

}  // namespace braid
