#include "training/preference/dpo.h"

#include <cmath>

namespace braid {

void DpoConfig::declare(const config::Section& model) {
  model
      .choice("objective", is_on, {{"next_token", false}, {"dpo", true}},
              "What is trained: the next token, or preferences between pairs of answers.")
      .on_resume(config::OnResume::SameModel);
  const config::Section keys = model.section("dpo")
                                   .on_resume(config::OnResume::Applies)
                                   .unused_if([this] { return !is_on; }, "model.objective is not dpo");
  keys.key("beta", beta, "How closely the model is held to its reference.").at_least(1e-6).below(1e3);
  keys.choice("loss_type", loss, {{"sigmoid", Loss::Sigmoid}, {"hinge", Loss::Hinge}, {"ipo", Loss::Ipo}},
              "The loss on a pair's margin, as in TRL.");
}

PairLoss DpoConfig::loss_of(const ChosenAndRejected& log_probabilities,
                            const PairReference& reference) const {
  const double chosen = log_probabilities[0] - reference.log_probabilities[0],
               rejected = log_probabilities[1] - reference.log_probabilities[1];
  const double margin = beta * (chosen - rejected);
  if (loss == Loss::Ipo) {
    const auto [of_chosen, of_rejected] = reference.lengths;
    const double excess = chosen / of_chosen - rejected / of_rejected - 1 / (2 * beta);
    return {excess * excess, margin, {2 * excess / of_chosen, -2 * excess / of_rejected}};
  }
  const bool is_hinge = loss == Loss::Hinge;
  const double slope = is_hinge ? (margin < 1 ? -beta : 0) : -beta / (1 + std::exp(margin));
  return {
      is_hinge ? std::max(1 - margin, 0.0) : std::max(-margin, 0.0) + std::log1p(std::exp(-std::abs(margin))),
      margin,
      {slope, -slope}};
}

}  // namespace braid
