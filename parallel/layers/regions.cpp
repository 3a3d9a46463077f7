#include "parallel/layers/regions.h"

namespace braid {
namespace {

Tensor gather_rows(Device& device, const Tensor& resident, const RankGroups& groups) {
  if (!groups.sequence_parallel()) return resident;
  Tensor whole = device.empty(resident.dtype(), resident.rows() * groups.tensor().size(), resident.columns());
  groups.tensor().all_gather(resident, whole).wait();
  return whole;
}

// Summing in place is safe: `partial` is the fresh output of the region's own GEMM or lookup.
std::pair<Tensor, Transfer> start_sum(Device& device, const Tensor& partial, const RankGroups& groups) {
  if (!groups.sequence_parallel()) return {partial, groups.tensor().all_reduce(partial)};
  const Tensor resident =
      device.empty(partial.dtype(), groups.resident_rows(partial.rows()).size(), partial.columns());
  return {resident, groups.tensor().reduce_scatter(partial, resident)};
}

}  // namespace

Variable enter_region(Pass& pass, const Variable& input, const RankGroups& groups) {
  Device& device = pass.device();
  Variable output{.value = gather_rows(device, input.value, groups)};
  if (pass.recording() && input.gradient) {
    output.gradient = Gradient::wanted();
    pass.tape().record_transfer([&pass, &groups, in_gradient = input.gradient, gradient = output.gradient] {
      const Tensor partial = gradient.take();
      if (!partial) return;
      auto [sum, transfer] = start_sum(pass.device(), partial, groups);
      pass.tape().fill_wait();
      transfer.wait();
      in_gradient.add(pass.device(), sum);
    });
  }
  // Only the resident rows are kept for the weight gradient, which gathers them again.
  output.rebuild = [&device, &groups, resident = input.save()] {
    return gather_rows(device, resident(), groups);
  };
  return output;
}

Variable leave_region(Pass& pass, const Variable& partial, const RankGroups& groups) {
  Device& device = pass.device();
  auto [sum, transfer] = start_sum(device, partial.value, groups);
  transfer.wait();
  return pass.result(sum, {partial.gradient}, {},
                     [&device, &groups, in_gradient = partial.gradient](const Tensor& gradient) {
                       in_gradient.add(device, gather_rows(device, gradient, groups));
                     });
}

}  // namespace braid
