#include "megatron_core/autograd/routing/losses.h"

#include <algorithm>

#include "megatron_core/autograd/context.h"

namespace braid {
namespace {

std::vector<int32_t> segment_table(const Pass& pass) {
  const MicroBatch &own = pass.host_batch(), &whole = context::whole_batch(pass);
  const int64_t first = own.whole ? own.cuts[context::share_of(pass).index] : 0;
  const auto own_row = [&](int64_t row) {
    return static_cast<int32_t>(std::clamp<int64_t>(row - first, 0, own.tokens));
  };
  std::vector<int32_t> table;
  for (size_t segment = 0; segment + 1 < whole.segment_offsets.size(); ++segment) {
    const int32_t begin = whole.segment_offsets[segment], end = whole.segment_offsets[segment + 1];
    const auto scored = static_cast<int32_t>(std::ranges::lower_bound(whole.scored_rows, end) -
                                             std::ranges::lower_bound(whole.scored_rows, begin));
    table.insert(table.end(), {own_row(begin), own_row(end), end - begin, scored});
  }
  if (table.empty()) table.resize(kernel::kSegmentColumns);
  return table;
}

}  // namespace

LayerLosses::LayerLosses(Pass& pass, const Tensor& logits, const RouterRule& rule, const Tensor& largest)
    : pass_(pass),
      logits_(logits),
      rule_(rule),
      segments_(pass.device().upload(segment_table(pass), kernel::kSegmentColumns)),
      counts_(counts_of(largest)) {
  if (pass.options().context != nullptr) pass.options().context->sum(counts_.flat());
}

Tensor LayerLosses::counts_of(const Tensor& chosen) const {
  Tensor counts = pass_.device().empty(DType::Float32, segments_.rows(), logits_.columns());
  pass_.run(kernel::CountChoices{chosen, segments_, counts});
  return counts;
}

Tensor LayerLosses::evaluate(RouterLosses factors, const Tensor& totals) const {
  Tensor gradient = factors.balance != 0 || factors.z != 0 ? pass_.device().empty_like(logits_) : Tensor();
  pass_.run(kernel::RouterLossTerms{logits_, rule_, segments_, counts_, totals, gradient, factors});
  return gradient;
}

void LayerLosses::count(const Tensor& chosen, const Tensor& copies) const {
  pass_.run(kernel::SumRows{.in = counts_of(chosen), .sum = copies, .grid = {1}});
}

}  // namespace braid
