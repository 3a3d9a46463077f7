// DoRA: LoRA whose rows of W + scale * B A are normalized, and then given a trained magnitude each.
#pragma once

#include <array>

#include "models/peft/methods/low_rank.h"

namespace braid::peft {

class DoraLayer final : public Wrapper {
 public:
  DoraLayer(std::unique_ptr<Module> inner, const LinearShard& layer, const LoraSpec& lora,
            const std::vector<LayerTarget>& targets, const RankGroups& groups);

  Variable forward(Pass& pass, const Variable& input) override;

 private:
  // A generator asks for the same norms at each token. They are kept while their matrices stay constant.
  struct KeptNorms {
    std::array<std::shared_ptr<KeptForms>, 3> of_matrices;
    Tensor norms;
  };

  Tensor kept_inverse_norms(Pass& pass, const LowRank& term, const LowRank::Output& output);
  Tensor inverse_norms(Pass& pass, const LowRank& term, const LowRank::Output& output) const;

  const LinearShard& layer_;
  const RankGroups& groups_;
  std::vector<LowRank*> terms_;
  std::map<const LowRank::Output*, Parameter*> magnitudes_;
  std::map<const LowRank::Output*, KeptNorms> kept_;
};

}  // namespace braid::peft
