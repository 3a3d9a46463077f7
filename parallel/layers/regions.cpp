#include "parallel/layers/regions.h"

namespace braid {
namespace {

Tensor gather_rows(Device& device, const Tensor& resident, const RankGroups& groups) {
  if (!groups.sequence_parallel()) return resident;
  Tensor whole = device.empty(resident.dtype(), resident.rows() * groups.tensor().size(), resident.columns());
  groups.tensor().all_gather(resident, whole).wait();
  return whole;
}

// Summing in place is safe: what crosses a border is the fresh output of the region's own GEMM or lookup.
Tensor sum_ranks(Device& device, const Tensor& partial, const RankGroups& groups) {
  if (!groups.sequence_parallel()) {
    groups.tensor().all_reduce(partial).wait();
    return partial;
  }
  Tensor resident =
      device.empty(partial.dtype(), groups.resident_rows(partial.rows()).size(), partial.columns());
  groups.tensor().reduce_scatter(partial, resident).wait();
  return resident;
}

}  // namespace

Variable enter_region(Pass& pass, const Variable& input, const RankGroups& groups) {
  Device& device = pass.device();
  Variable output = pass.result(gather_rows(device, input.value, groups), {input.gradient}, {},
                                [&device, &groups, in_gradient = input.gradient](const Tensor& gradient) {
                                  in_gradient.add(device, sum_ranks(device, gradient, groups));
                                });
  // Only the resident rows are kept for the weight gradient, which gathers them again.
  output.rebuild = [&device, &groups, resident = input.save()] {
    return gather_rows(device, resident(), groups);
  };
  return output;
}

Variable leave_region(Pass& pass, const Variable& partial, const RankGroups& groups) {
  Device& device = pass.device();
  return pass.result(sum_ranks(device, partial.value, groups), {partial.gradient}, {},
                     [&device, &groups, in_gradient = partial.gradient](const Tensor& gradient) {
                       in_gradient.add(device, gather_rows(device, gradient, groups));
                     });
}

}  // namespace braid
