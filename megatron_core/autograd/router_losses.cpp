#include "megatron_core/autograd/router_losses.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace braid {
namespace {

double on_totals_grid(double loss) { return std::ldexp(std::round(std::ldexp(loss, 16)), -16); }

// Fills `shares` with the softmax of `logits`, and returns their log-sum-exp.
double softmax_of_row(std::span<const float> logits, std::vector<double>& shares) {
  const float largest = std::ranges::max(logits);
  std::ranges::transform(logits, shares.begin(), [&](float logit) { return std::exp(logit - largest); });
  const double sum = std::accumulate(shares.begin(), shares.end(), 0.0);
  for (double& share : shares) share /= sum;
  return largest + std::log(sum);
}

}  // namespace

// For T tokens that each take k of E experts, the balance loss is E / (k T^2) times the sum, over experts, of
// an expert's count of tokens times its summed probability. The z-loss is the mean of the squared
// log-sum-exps.
RouterLossTerms::RouterLossTerms(const MicroBatch& batch, std::span<const float> logits,
                                 std::span<const int32_t> chosen, RouterLosses coefficients, double loss_seed)
    : copies(logits.size() / batch.rows()), gradient(logits.size()) {
  const int64_t experts = std::ssize(copies), each = std::ssize(chosen) / batch.rows();
  std::vector<double> counts(experts), shares(experts);
  for (size_t segment = 0; segment + 1 < batch.segment_offsets.size(); ++segment) {
    const int32_t begin = batch.segment_offsets[segment], end = batch.segment_offsets[segment + 1];
    const auto scored = static_cast<double>(std::ranges::lower_bound(batch.scored_rows, end) -
                                            std::ranges::lower_bound(batch.scored_rows, begin));
    if (scored == 0) continue;
    std::ranges::fill(counts, 0);
    for (const int32_t expert : chosen.subspan(begin * each, (end - begin) * each)) {
      ++counts[expert];
      ++copies[expert];
    }
    const double z_factor = scored / (end - begin);
    const double balance_factor =
        z_factor * static_cast<double>(experts) / static_cast<double>(each * (end - begin));
    RouterLosses sums;
    for (int64_t row = begin; row < end; ++row) {
      const double log_sum = softmax_of_row(logits.subspan(row * experts, experts), shares);
      const double mean_count = std::inner_product(shares.begin(), shares.end(), counts.begin(), 0.0);
      sums.balance += balance_factor * mean_count;
      sums.z += z_factor * log_sum * log_sum;
      for (int64_t expert = 0; expert < experts; ++expert) {
        const double slope = coefficients.balance * balance_factor * (counts[expert] - mean_count) +
                             coefficients.z * z_factor * 2 * log_sum;
        gradient[row * experts + expert] = static_cast<float>(loss_seed * shares[expert] * slope);
      }
    }
    losses.balance += on_totals_grid(sums.balance);
    losses.z += on_totals_grid(sums.z);
  }
}

void RouterLossTerms::add_to(RoutingTotals& totals, int64_t layer) const {
  totals.losses.balance += losses.balance;
  totals.losses.z += losses.z;
  for (size_t expert = 0; expert < copies.size(); ++expert)
    totals.copies.at(layer * copies.size() + expert) += copies[expert];
}

}  // namespace braid
