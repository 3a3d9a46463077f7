// One pre-norm transformer layer. Logical tensors carry the names that Hugging Face's Llama gives them.
#pragma once

#include "models/blocks/rotary.h"
#include "parallel/layers/norm.h"

namespace braid {

// What every part of a stage is built from. All three outlive the part.
struct GptParts {
  const GptConfig& config;
  const RankGroups& groups;
  RotaryTable& rotary;

  NormShape norm(std::string name) const;
};

class DecoderLayer final : public Module {
 public:
  DecoderLayer(const std::string& name, const GptParts& parts);
  Variable forward(Pass& pass, const Variable& input) override;

 private:
  Norm& attention_norm_;
  Child& attention_;
  Child& attention_output_dropout_;
  Norm& mlp_norm_;
  Child& mlp_;
  Child& mlp_output_dropout_;
};

}  // namespace braid
