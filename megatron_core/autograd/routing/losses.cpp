#include "megatron_core/autograd/routing/losses.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "megatron_core/autograd/context.h"
#include "megatron_core/autograd/routing/choice.h"

namespace braid {
namespace {

// Sums of such numbers are exact in any order.
double on_totals_grid(double loss) { return std::round(loss * 0x1p20) * 0x1p-20; }

// This rank's rows of a segment of the whole micro-batch. The size may be negative.
Range own_rows(const Pass& pass, size_t segment) {
  const MicroBatch& own = pass.host_batch();
  const std::vector<int32_t>& offsets = context::whole_batch(pass).segment_offsets;
  const int64_t first = own.whole ? own.cuts[context::share_of(pass).index] : 0;
  return overlap(Range{offsets[segment], offsets[segment + 1]}.shifted(-first), {0, own.tokens});
}

}  // namespace

RouterLossTerms::RouterLossTerms(Pass& pass, std::vector<float> logits, std::span<const int32_t> largest,
                                 int64_t each, bool is_sigmoid)
    : pass_(pass),
      logits_(std::move(logits)),
      experts_(std::ssize(logits_) / pass.host_batch().rows()),
      each_(each),
      is_sigmoid_(is_sigmoid) {
  const size_t count = context::whole_batch(pass).segment_offsets.size() - 1;
  counts_.resize(count * experts_);
  for (size_t segment = 0; segment < count; ++segment) {
    const Range rows = own_rows(pass, segment);
    for (int64_t i = rows.begin * each; i < rows.end * each; ++i) ++counts_[segment * experts_ + largest[i]];
  }
  if (pass.options().context == nullptr) return;
  const Tensor sums = pass.device().upload(counts_);
  pass.options().context->sum(sums);
  counts_ = pass.device().download(sums);
}

std::vector<RouterLossTerms::Segment> RouterLossTerms::segments() const {
  const MicroBatch& whole = context::whole_batch(pass_);
  std::vector<Segment> found;
  for (size_t segment = 0; segment + 1 < whole.segment_offsets.size(); ++segment) {
    const int32_t begin = whole.segment_offsets[segment], end = whole.segment_offsets[segment + 1];
    const auto scored = static_cast<double>(std::ranges::lower_bound(whole.scored_rows, end) -
                                            std::ranges::lower_bound(whole.scored_rows, begin));
    if (const Range rows = own_rows(pass_, segment); scored > 0 && rows.size() > 0)
      found.push_back({rows, static_cast<double>(end - begin), scored,
                       std::span(counts_).subspan(segment * experts_, experts_)});
  }
  return found;
}

std::vector<Range> RouterLossTerms::counted_rows() const {
  std::vector<Range> rows;
  for (const Segment& segment : segments()) rows.push_back(segment.rows);
  return rows;
}

// For T tokens that each take k of E experts, the balance loss is E / (k T^2) times the sum, over experts, of
// an expert's count of tokens times its summed share. A token's shares are its softmax, or its sigmoids
// divided by their sum. The z-loss is the mean of the squared log-sum-exps.
RouterLosses RouterLossTerms::evaluate(RouterLosses factors, std::span<float> gradient) const {
  RouterLosses losses;
  std::vector<float> softmaxes(experts_), sigmoids(experts_);
  for (const auto& [rows, length, scored, counts] : segments()) {
    const double z_factor = scored / length;
    const double balance_factor =
        z_factor * static_cast<double>(experts_) / (static_cast<double>(each_) * length);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const std::span<const float> logits = std::span(logits_).subspan(row * experts_, experts_);
      const double log_sum = softmax(logits, softmaxes);
      if (is_sigmoid_) std::ranges::transform(logits, sigmoids.begin(), sigmoid);
      const std::vector<float>& scores = is_sigmoid_ ? sigmoids : softmaxes;
      const double sum = std::accumulate(scores.begin(), scores.end(), 1e-20);
      const double mean_count = std::inner_product(scores.begin(), scores.end(), counts.begin(), 0.0) / sum;
      losses.balance += on_totals_grid(balance_factor * mean_count);
      losses.z += on_totals_grid(z_factor * log_sum * log_sum);
      for (int64_t expert = 0; !gradient.empty() && expert < experts_; ++expert) {
        const double slope = scores[expert] / sum * (is_sigmoid_ ? 1 - scores[expert] : 1);
        gradient[row * experts_ + expert] =
            static_cast<float>(factors.balance * balance_factor * slope * (counts[expert] - mean_count) +
                               factors.z * z_factor * 2 * log_sum * softmaxes[expert]);
      }
    }
  }
  return losses;
}

}  // namespace braid
