#include "training/preference/pair_batch.h"

#include <algorithm>
#include <cmath>

#include "megatron_core/support/error.h"
#include "parallel/comm/host_messages.h"

namespace braid {

void PairTotals::add(const PairTotals& other) {
  *this = {pairs + other.pairs, loss + other.loss, margin + other.margin, right + other.right,
           sensitivity + other.sensitivity};
}

PairBatch::PairBatch(const DpoConfig& dpo, std::vector<PairReference> references, int64_t scored_tokens)
    : dpo_(dpo),
      references_(std::move(references)),
      log_probabilities_(references_.size()),
      tokens_per_pair_(static_cast<double>(scored_tokens) / static_cast<double>(references_.size())) {}

void PairBatch::weigh(std::span<ScoredSegment> segments) {
  for (; !segments.empty(); segments = segments.subspan(2)) {
    const int32_t pair = segments[0].sample;
    require(segments.size() > 1 && segments[1].sample == pair, "sample {} is no pair", pair);
    log_probabilities_.at(pair) = {segments[0].log_probability, segments[1].log_probability};
    const ChosenAndRejected slopes = dpo_.loss_of(log_probabilities_[pair], references_[pair]).slopes;
    for (const size_t side : {0, 1})
      segments[side].weight = static_cast<float>(-slopes[side] * tokens_per_pair_);
  }
}

// One rank has each number and the others have zeros, so the sum is exact.
void PairBatch::sum_over_ranks(const RankContext& context) {
  if (context.groups.tensor().rank() != 0 || context.groups.context().rank() != 0)
    std::ranges::fill(log_probabilities_, ChosenAndRejected());
  sum_numbers(context.groups.world(), context.device, log_probabilities_.data(),
              2 * std::ssize(log_probabilities_));
}

PairTotals PairBatch::totals() const {
  PairTotals totals;
  for (size_t pair = 0; pair < references_.size(); ++pair) {
    const ChosenAndRejected& own = log_probabilities_[pair];
    const auto [loss, margin, slopes] = dpo_.loss_of(own, references_[pair]);
    totals.add({1, loss, margin, margin > 0 ? 1.0 : 0.0,
                std::abs(slopes[0] * own[0]) + std::abs(slopes[1] * own[1])});
  }
  return totals;
}

}  // namespace braid
