#include "parallel/layers/shared_heads.h"

#include <algorithm>
#include <numeric>

#include "megatron_core/autograd/exact.h"

namespace braid {

int64_t SharedHeadsShape::copies(int64_t ranks) const {
  const int64_t queries = query_heads / ranks;
  return copy_for_each_query ? queries : queries / std::gcd(queries, query_heads / key_heads);
}

SharedHeads::SharedHeads(const SharedHeadsShape& shape, const RankGroups& groups)
    : groups_(groups),
      head_size_(shape.head_size),
      is_whole_(shape.is_whole),
      is_local_(shape.is_whole || shape.key_heads % groups.tensor().size() == 0),
      heads_at_hand_(shape.key_heads / (is_local_ && !is_whole_ ? groups.tensor().size() : 1)),
      own_(even_part(shape.key_heads * head_size_, groups.tensor().size(), groups.tensor().rank())) {
  const Range queries = even_part(shape.query_heads, groups.tensor().size(), groups.tensor().rank());
  const int64_t context = groups.context().size();
  const int64_t count =
      groups.is_exact() ? queries.size() : context * shape.copies(groups.tensor().size() * context);
  for (int64_t query = queries.begin; query < queries.end; query += queries.size() / count)
    sources_.push_back(static_cast<int32_t>(query / (shape.query_heads / shape.key_heads) % heads_at_hand_));
}

Variable SharedHeads::operator()(Pass& pass, const Variable& projected) const {
  if (is_identity()) return projected;
  Device& device = pass.device();
  Tensor heads = projected.value;
  if (!is_local_) {  // one rank has each column and the others have zeros, so this sum is exact in any type
    heads = device.zeros(heads.dtype(), heads.rows(), heads_at_hand_ * head_size_);
    pass.run(kernel::Copy{.in = projected.value, .out = heads.slice_columns(own_)});
    groups_.tensor().all_reduce(heads).wait();
  }
  const Tensor out = pass.empty(heads.rows(), copies() * head_size_);
  pass.run(kernel::GatherBlocks{.in = heads, .sources = device.upload(sources_), .out = out});
  return pass.result(out, {projected.gradient}, {},
                     [this, &pass, in_gradient = projected.gradient](const Tensor& gradient) {
                       in_gradient.add(pass.device(), sum_copies(pass, gradient));
                     });
}

Tensor SharedHeads::sum_copies(Pass& pass, const Tensor& gradient) const {
  std::vector<std::vector<int32_t>> of_heads(heads_at_hand_);
  for (int32_t copy = 0; copy < copies(); ++copy) of_heads[sources_[copy]].push_back(copy);
  const int64_t most = std::ssize(std::ranges::max(of_heads, {}, &std::vector<int32_t>::size));
  std::vector<int32_t> terms(heads_at_hand_ * most, -1);
  for (int64_t head = 0; head < heads_at_hand_; ++head)
    std::ranges::copy(of_heads[head], &terms[head * most]);

  const kernel::Grid grid = exact::input_gradient_grid(pass);
  Tensor sums = pass.device().empty(grid ? DType::Float64 : gradient.dtype(), gradient.rows(),
                                    heads_at_hand_ * head_size_);
  pass.run(kernel::GatherBlocks{gradient, pass.device().upload(terms, most), sums, grid});
  if (is_local_ && !grid) return sums;
  // Outside exact mode, the ranks' terms of a whole projection are summed where it enters the region.
  if (!is_local_ || is_whole_) groups_.tensor().all_reduce(sums).wait();
  if (!is_local_) sums = sums.slice_columns(own_);
  Tensor own = pass.empty(sums.rows(), sums.columns());
  if (grid) {
    exact::round(pass, sums, grid, own);
  } else {
    pass.run(kernel::Copy{.in = sums, .out = own});
  }
  return own;
}

}  // namespace braid
