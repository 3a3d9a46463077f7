#include "parallel/layers/shared_rows.h"

#include <algorithm>

#include "megatron_core/autograd/exact.h"
#include "megatron_core/autograd/ops.h"
#include "parallel/layers/regions.h"

namespace braid {

// The source's backward pass rounds, so its result would depend on which samples share a micro-batch. Exact
// mode therefore runs that pass for each leaf of a sample alone. The passes record onto the tape that is
// being played, as those of Recompute do. Under sequence parallelism the source's gradients are summed over
// the tensor ranks, so the ranks take the leaves in turn.
Variable take_shared_rows(Pass& pass, const Child& source, const std::vector<int32_t>& indices,
                          const RankGroups& groups) {
  const Tensor all = pass.device().upload(indices);
  const auto take = [&pass, &source, all](Range rows) {
    return ops::take_rows(pass, source(pass, {}), all.slice_rows(rows));
  };
  const Range resident = groups.resident_rows(all.rows());
  if (!pass.is_exact()) return take(resident);

  const auto backward = [&pass, &groups, take, indices](const Tensor& resident_gradient) {
    const Tensor gradient = gather_rows(pass.device(), resident_gradient, groups);
    const Share turns = groups.sequence_parallel() ? groups.tensor_share() : Share();
    int64_t begin = 0, turn = 0;
    for (const int64_t end : pass.host_batch().run_ends(exact::kLeafTokens)) {
      const Range leaf{std::exchange(begin, end), end};
      const bool takes_rows = *std::max_element(indices.begin() + leaf.begin, indices.begin() + end) >= 0;
      if (takes_rows && turn++ % turns.count == turns.index)
        take(leaf).gradient.add(pass.device(), gradient.slice_rows(leaf));
    }
  };
  return pass.result(pass.without_gradients([&] { return take(resident).value; }), {},
                     source.module().parameters(), backward);
}

}  // namespace braid
