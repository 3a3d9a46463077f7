// How a router turns one token's logits into experts and weights. All of it runs on the host.
#pragma once

#include <span>
#include <vector>

#include "megatron_core/support/range.h"

namespace braid {

struct RouterRule {
  int64_t chosen = 2;        // experts for each token
  bool is_sigmoid = false;   // an expert's score is the sigmoid of its logit, and not the softmax
  bool renormalizes = true;  // the chosen experts' weights add up to `factor`
  float factor = 1;
  // The experts form equal groups, and a token chooses within its best groups. A group's score is the sum of
  // its best `group_scorers` scores.
  int64_t groups = 1;
  int64_t groups_kept = 1;
  int64_t group_scorers = 1;
};

// Fills `shares` with the softmax of `logits`, and returns their log-sum-exp.
float softmax(std::span<const float> logits, std::span<float> shares);
float sigmoid(float logit);

class ExpertChoice {
 public:
  // `bias` is added to the scores for the choice alone. It may be empty.
  ExpertChoice(const RouterRule& rule, std::vector<float> bias) : rule_(rule), bias_(std::move(bias)) {}

  // Whether the choice is always that of the largest logits.
  bool is_plain() const { return bias_.empty() && rule_.groups == rule_.groups_kept; }
  // Of equal scores, the earlier is taken first.
  void choose(std::span<const float> logits, std::span<int32_t> chosen);
  // Replaces `chosen` by other experts, if those would win with their logits higher by `margin`, and the rest
  // of `chosen` lower by as much. Returns whether it has.
  bool lean_to(std::span<const int32_t> others, float margin, std::span<const float> logits,
               std::span<int32_t> chosen);
  // Fills every expert's weight w and slope s. With g the weights' gradient, the logits' gradient is
  // s (g - coupling() sum(w g)).
  void weigh(std::span<const float> logits, std::span<const int32_t> chosen, std::span<float> weights,
             std::span<float> slopes) const;
  float coupling() const { return rule_.is_sigmoid && !rule_.renormalizes ? 0 : 1 / rule_.factor; }

 private:
  void drop_worse_groups();

  RouterRule rule_;
  std::vector<float> bias_;
  std::vector<float> scores_;
};

}  // namespace braid
