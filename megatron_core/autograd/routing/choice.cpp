#include "megatron_core/autograd/routing/choice.h"

#include <algorithm>
#include <cmath>

namespace braid {
namespace {

// Fills `best` with the places of the largest scores. A NaN may come anywhere, but no place comes twice.
void find_best(std::span<const float> scores, std::span<int32_t> best) {
  size_t found = 0;
  for (int32_t place = 0; place < std::ssize(scores); ++place) {
    size_t at = found;
    for (; at > 0 && scores[place] > scores[best[at - 1]]; --at) {
      if (at < best.size()) best[at] = best[at - 1];
    }
    if (at < best.size()) best[at] = place;
    found = std::min(found + 1, best.size());
  }
}

}  // namespace

float softmax(std::span<const float> logits, std::span<float> shares) {
  const float largest = std::ranges::max(logits);
  double sum = 0;
  for (size_t i = 0; i < logits.size(); ++i) sum += shares[i] = std::exp(logits[i] - largest);
  for (float& share : shares) share /= static_cast<float>(sum);
  return largest + static_cast<float>(std::log(sum));
}

float sigmoid(float logit) { return 1 / (1 + std::exp(-logit)); }

// As in Megatron-Core, groups under a softmax go by the logits if the softmax comes after the choice.
void ExpertChoice::choose(std::span<const float> logits, std::span<int32_t> chosen) {
  if (is_plain()) return find_best(logits, chosen);
  scores_.assign(logits.begin(), logits.end());
  if (rule_.is_sigmoid) std::ranges::transform(logits, scores_.begin(), sigmoid);
  if (!rule_.is_sigmoid && !rule_.renormalizes) softmax(logits, scores_);
  for (size_t expert = 0; expert < bias_.size(); ++expert) scores_[expert] += bias_[expert];
  if (rule_.groups_kept < rule_.groups) drop_worse_groups();
  find_best(scores_, chosen);
}

void ExpertChoice::drop_worse_groups() {
  const auto scores_of = [&, size = std::ssize(scores_) / rule_.groups](int32_t group) {
    return std::span(scores_).subspan(group * size, size);
  };
  std::vector<float> of_groups(rule_.groups);
  std::vector<int32_t> scorers(rule_.group_scorers), order(rule_.groups);
  for (int32_t group = 0; group < rule_.groups; ++group) {
    find_best(scores_of(group), scorers);
    for (const int32_t scorer : scorers) of_groups[group] += scores_of(group)[scorer];
  }
  find_best(of_groups, order);
  for (const int32_t group : std::span(order).subspan(rule_.groups_kept))
    std::ranges::fill(scores_of(group), -INFINITY);
}

bool ExpertChoice::lean_to(std::span<const int32_t> others, float margin, std::span<const float> logits,
                           std::span<int32_t> chosen) {
  if (std::ranges::is_permutation(others, chosen)) return false;
  std::vector<float> leaning(logits.begin(), logits.end());
  for (const int32_t expert : chosen) leaning[expert] = logits[expert] - margin;
  for (const int32_t expert : others) leaning[expert] = logits[expert] + margin;
  std::vector<int32_t> again(chosen.size());
  choose(leaning, again);
  if (!std::ranges::is_permutation(others, again)) return false;
  std::ranges::copy(again, chosen.begin());
  return true;
}

void ExpertChoice::weigh(std::span<const float> logits, std::span<const int32_t> chosen,
                         std::span<float> weights, std::span<float> slopes) const {
  std::ranges::fill(weights, 0.F);
  float sum = 1e-20F;
  if (!rule_.is_sigmoid && !rule_.renormalizes) {
    softmax(logits, weights);
  } else {
    const float largest =
        logits[std::ranges::max(chosen, {}, [&](int32_t expert) { return logits[expert]; })];
    for (const int32_t expert : chosen)
      sum += weights[expert] =
          rule_.is_sigmoid ? sigmoid(logits[expert]) : std::exp(logits[expert] - largest);
  }
  for (size_t expert = 0; expert < weights.size(); ++expert) {
    const float score = weights[expert];
    weights[expert] = rule_.factor * (rule_.renormalizes ? score / sum : score);
    slopes[expert] = rule_.is_sigmoid ? weights[expert] * (1 - score) : weights[expert];
  }
}

}  // namespace braid
