#include "megatron_core/autograd/expert_rows.h"

#include <numeric>

namespace braid {

std::shared_ptr<const ExpertRows> ExpertRows::upload(Device& device, std::span<const int32_t> labels,
                                                     int64_t experts) {
  std::vector<int32_t> offsets(experts + 1);
  for (size_t at = Label::kExpert; at < labels.size(); at += Label::kLabels) ++offsets.at(labels[at] + 1);
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  return std::make_shared<const ExpertRows>(
      ExpertRows{device.upload(offsets), device.upload(labels, Label::kLabels)});
}

std::vector<int32_t> ExpertRows::read_labels(Device& device) const {
  std::vector<int32_t> on_host(labels.size());
  device.backend().read(labels, on_host.data());
  return on_host;
}

Tensor ExpertRows::spread(Device& device, const Tensor& table) const {
  Tensor out = device.empty(table.dtype(), labels.rows(), table.columns());
  device.run(kernel::GatherRows{.table = table, .indices = experts(), .out = out});
  return out;
}

}  // namespace braid
