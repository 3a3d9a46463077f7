// Context parallelism under the tape. Each context rank has a run of a micro-batch's rows. An operation that
// looks along the sequence first trades those for all rows of some columns, such as whole heads, and trades
// its result back. So no sum is cut, and no model has to know. With one context rank, nothing is traded.
#pragma once

#include <functional>
#include <vector>

#include "megatron_core/autograd/pass.h"

namespace braid {

// What a rank's passes need of the other context ranks. Both calls return when their transfer has ended.
struct ContextRanks {
  using Sizes = std::vector<int64_t>;

  Share share;
  std::function<void(const Tensor& in, const Sizes& sent, const Tensor& out, const Sizes& received)>
      all_to_all;
  std::function<void(const Tensor& terms)> sum;
};

namespace context {

Share share_of(const Pass& pass);
// The micro-batch of all context ranks together.
const MicroBatch& whole_batch(const Pass& pass);
// This rank's share of `count` heads or columns.
Range own_part(const Pass& pass, int64_t count);

// From this rank's rows to all rows of its share of the columns. If `widths` cuts the columns into parts,
// such as queries, keys and values, each part is shared out on its own.
Variable to_all_rows(Pass& pass, const Variable& input, std::vector<int64_t> widths = {});
// The way back, to all `width` columns. Padding rows get zeros. If the backward pass keeps `input` anyway, as
// `is_kept` says, it trades again for the result in place of keeping both.
Variable to_own_rows(Pass& pass, const Variable& input, int64_t width, bool is_kept = false);

}  // namespace context
}  // namespace braid
