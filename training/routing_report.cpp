#include "training/routing_report.h"

#include <algorithm>
#include <numeric>

namespace braid {

std::optional<RoutingReport> report_routing(const RoutingTotals& totals, int64_t experts,
                                            double scored_tokens, const RankContext& context) {
  std::vector<double> numbers = totals.copies;
  numbers.insert(numbers.end(), {totals.losses.balance, totals.losses.z});
  if (context.groups.tensor().rank() != 0) std::ranges::fill(numbers, 0);  // tensor ranks route alike
  const Tensor sums = context.device.empty(DType::Float64, std::ssize(numbers));
  context.device.backend().write(numbers.data(), sums);
  context.groups.world().all_reduce(sums).wait();
  context.device.backend().read(sums, numbers.data());

  std::vector<double> loads;
  for (size_t first = 0; first < totals.copies.size(); first += experts) {
    const std::span<const double> copies = std::span(numbers).subspan(first, experts);
    const double even = std::accumulate(copies.begin(), copies.end(), 0.0) / static_cast<double>(experts);
    if (even == 0) continue;
    for (const double count : copies) loads.push_back(count / even);
  }
  if (loads.empty()) return std::nullopt;
  const double terms = scored_tokens * static_cast<double>(loads.size()) / static_cast<double>(experts);
  const auto [least, most] = std::ranges::minmax(loads);
  return RoutingReport{{numbers.end()[-2] / terms, numbers.back() / terms}, least, most};
}

}  // namespace braid
