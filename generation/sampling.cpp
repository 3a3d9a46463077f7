#include "generation/sampling.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "megatron_core/support/error.h"

namespace braid {

int32_t sample_token(std::span<const float> logits, const Sampling& sampling, RandomKey key) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }))
    fail("the model's logits are not finite");
  if (sampling.temperature == 0)
    return static_cast<int32_t>(std::ranges::max_element(logits) - logits.begin());

  std::vector<int32_t> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  std::ranges::stable_sort(tokens, std::greater<>(), [&](int32_t token) { return logits[token]; });
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(tokens)) tokens.resize(sampling.top_k);

  std::vector<double> cumulative(tokens.size());
  double total = 0;
  for (size_t i = 0; i < tokens.size(); ++i) {
    total += std::exp((logits[tokens[i]] - logits[tokens[0]]) / sampling.temperature);
    cumulative[i] = total;
  }
  const double kept = *std::ranges::lower_bound(cumulative, std::min(sampling.top_p, 1.0) * total);
  const double uniform = static_cast<double>(key.bits >> 11) * 0x1p-53;
  return tokens[std::ranges::lower_bound(cumulative, uniform * kept) - cumulative.begin()];
}

}  // namespace braid
