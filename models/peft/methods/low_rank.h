// The term that LoRA and DoRA add to one rank's GEMM.
#pragma once

#include "models/peft/methods/lora.h"
#include "parallel/layers/linear.h"

namespace braid::peft {

// Of A and B, the matrix on the layer's tensor-parallel side is split like the layer, and the other is
// replicated. The LoRA rank dimension is never split, so it may have any size.
class LowRank final : public Module {
 public:
  struct Output {
    Parameter* b = nullptr;
    Range columns;  // among this rank's outputs of the layer
  };

  LowRank(const LoraSpec& lora, const LayerTarget& target, const LinearShard& layer,
          const RankGroups& groups);

  // Returns the layer's input after this term's dropout.
  Variable forward(Pass& pass, const Variable& input) override;
  // Adds the term to the layer's output, in place.
  Variable add_to(Pass& pass, Variable output, const Variable& dropped) const;

  const Parameter& a() const { return a_; }
  const std::vector<Output>& outputs() const { return outputs_; }
  float scale() const { return scale_; }
  bool drops(const Pass& pass) const { return dropout_ > 0 && pass.options().training; }

 private:
  float scale_;
  float dropout_;
  const LinearShard& layer_;
  const RankGroups& groups_;
  Parameter& a_;
  std::vector<Output> outputs_;
};

}  // namespace braid::peft
