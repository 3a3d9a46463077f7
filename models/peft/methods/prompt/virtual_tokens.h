// Puts prompts' vectors in the places of a batch's virtual tokens.
#pragma once

#include "models/peft/methods/prompt/encoder.h"

namespace braid::prompt {

struct Prompt {
  std::string name;  // the name of the prompt's encoder
  Range slots;
  EncoderConfig encoder;
  bool trainable = true;
  // If not empty, the prompt starts as these tokens' embeddings, repeated to fill its slots.
  std::vector<int32_t> first_tokens;
};

// Wraps the token embedding, so position embeddings are added to virtual tokens as to any other token.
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
