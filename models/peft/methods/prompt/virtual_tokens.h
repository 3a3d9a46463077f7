// Puts prompts' vectors in the places of a batch's virtual tokens.
#pragma once

#include "models/peft/methods/prompt/encoder.h"

namespace braid::prompt {

struct Prompt {
  std::string name;  // of its encoder
  Range slots;
  EncoderConfig encoder;
  bool trainable = true;
  std::vector<int32_t> first_tokens;  // if any, it starts as their embeddings, repeated to its length
};

// Around the token embedding, so positions are added afterwards, as to any token.
class VirtualTokens final : public Wrapper {
 public:
  VirtualTokens(std::unique_ptr<Module> inner, const std::vector<Prompt>& prompts, int64_t width,
                const RankGroups& groups);

  Variable forward(Pass& pass, const Variable& input) override;

 private:
  const RankGroups& groups_;
  std::vector<std::pair<Range, Child*>> encoders_;  // each with its slots
};

}  // namespace braid::prompt
