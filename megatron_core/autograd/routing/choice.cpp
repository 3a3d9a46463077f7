#include "megatron_core/autograd/routing/choice.h"

#include <algorithm>

#include "megatron_core/backend/router_math.h"

namespace braid {

void ExpertChoice::choose(std::span<const float> logits, std::span<int32_t> chosen) const {
  std::vector<float> scores(router::ChoiceRoom::scores_for(rule_, std::ssize(logits)));
  std::vector<int32_t> places(router::ChoiceRoom::places_for(rule_));
  router::choose(rule_, logits, bias_.empty() ? nullptr : bias_.data(), {scores.data(), places.data()},
                 chosen);
}

bool ExpertChoice::lean_to(std::span<const int32_t> others, float margin, std::span<const float> logits,
                           std::span<int32_t> chosen) const {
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

}  // namespace braid
