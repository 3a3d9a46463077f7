// One global batch of pairs on its way through the model.
#pragma once

#include "megatron_core/autograd/segment_objective.h"
#include "parallel/rank_context.h"
#include "training/preference/dpo.h"

namespace braid {

// Sums over pairs.
struct PairTotals {
  int64_t pairs = 0;
  double loss = 0;
  double margin = 0;
  double right = 0;  // the pairs whose margin is above 0
  // The sum of |slope x log-probability|, by which `braid verify` scales its tolerance for the loss.
  double sensitivity = 0;

  void add(const PairTotals& other);
  double mean(double sum) const { return sum / static_cast<double>(pairs); }
};

class PairBatch final : public SegmentObjective {
 public:
  // The backward pass is seeded for a mean over `scored_tokens`, and the weights turn that into a mean over
  // pairs.
  PairBatch(const DpoConfig& dpo, std::vector<PairReference> references, int64_t scored_tokens);

  void weigh(std::span<ScoredSegment> segments) override;
  // Call on every rank after the passes. Each then has all pairs' log-probabilities.
  void sum_over_ranks(const RankContext& context);

  const std::vector<ChosenAndRejected>& log_probabilities() const { return log_probabilities_; }
  PairTotals totals() const;

 private:
  const DpoConfig& dpo_;
  std::vector<PairReference> references_;
  std::vector<ChosenAndRejected> log_probabilities_;
  double tokens_per_pair_;
};

}  // namespace braid
