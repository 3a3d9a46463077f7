#include "parallel/experts/token_parts.h"

#include <algorithm>

#include "megatron_core/autograd/exact.h"

namespace braid {

// In exact mode a leaf of an expert's gradient must stay on one rank, so the cuts move up to a leaf's end.
TokenPart::TokenPart(Pass& pass, const RankGroups& groups) : pass_(pass), groups_(groups) {
  const int splitting = groups.expert_tensor().size();
  rows_ = even_part(pass.host_batch().rows(), groups.tensor().size() / splitting,
                    groups.tensor().rank() / splitting);
  if (is_all() || !groups.is_exact()) return;
  std::vector<int64_t> cuts = pass.host_batch().run_ends(exact::kLeafTokens);
  cuts.insert(cuts.begin(), 0);
  rows_ = {*std::ranges::lower_bound(cuts, rows_.begin), *std::ranges::lower_bound(cuts, rows_.end)};
}

// In exact mode each row has its values from one rank and zeros from the others, so their sum never rounds.
// An absent `part` stands for zeros.
Tensor TokenPart::widened(const Tensor& part, DType dtype, int64_t columns) const {
  Tensor whole = pass_.device().zeros(dtype, pass_.host_batch().rows(), columns);
  if (part && (!groups_.is_exact() || groups_.expert_tensor().rank() == 0))
    pass_.run(kernel::Copy{.in = part, .out = whole.slice_rows(rows_)});
  if (groups_.is_exact()) groups_.tensor().all_reduce(whole).wait();
  return whole;
}

// The way back runs whether or not a gradient has reached these rows, since the other ranks may wait.
Variable TokenPart::take(const Variable& whole) const {
  if (is_all()) return whole;
  Variable part{whole.value.slice_rows(rows_)};
  if (!whole.gradient || !pass_.recording()) return part;
  part.gradient = Gradient::wanted();
  pass_.tape().record({}, [self = *this, in_gradient = whole.gradient, gradient = part.gradient,
                           dtype = whole.value.dtype(), columns = whole.value.columns()] {
    in_gradient.add(self.pass_.device(), self.widened(gradient.take(), dtype, columns));
  });
  return part;
}

Variable TokenPart::put_back(const Variable& part) const {
  if (is_all()) return part;
  return pass_.result(widened(part.value, part.value.dtype(), part.value.columns()), {part.gradient}, {},
                      [&device = pass_.device(), rows = rows_, in_gradient = part.gradient](
                          const Tensor& gradient) { in_gradient.add(device, gradient.slice_rows(rows)); });
}

}  // namespace braid
