#include "parallel/layers/dropout.h"

#include "megatron_core/autograd/ops.h"

namespace braid {

Dropout::Dropout(DropoutSite site, const RankGroups& groups) : site_(std::move(site)), groups_(groups) {
  if (site_.probability < 0 || site_.probability >= 1)
    refuse("the dropout of {} is {}, and must be at least 0 and below 1", site_.name, site_.probability);
}

Variable Dropout::forward(Pass& pass, const Variable& input) {
  const Share share = groups_.tensor_share();
  const int64_t first_column = even_part(site_.region_width, share.count, share.index).begin;
  kernel::DropoutMask mask = ops::dropout_mask(pass, site_.name, site_.probability, first_column);
  if (site_.region_width == 0) {
    mask.coordinates = mask.coordinates.slice_rows(groups_.resident_rows(pass.host_batch().rows()));
  }
  return ops::dropout(pass, input, mask);
}

}  // namespace braid
