// A prompt encoder: the parameters behind one prompt, and the network that turns them into the vectors of the
// prompt's virtual tokens.
#pragma once

#include "megatron_core/module/module.h"
#include "models/peft/methods/prompt/prompt_config.h"
#include "parallel/rank_context.h"

namespace braid::prompt {

// An encoder is small beside the base, so every tensor rank holds all of it, and needs no collective.
class Encoder final : public Module {
 public:
  Encoder(const std::string& name, int64_t tokens, int64_t width, const EncoderConfig& config,
          const RankGroups& groups);

  // Ignores its input, and gives [tokens, width].
  Variable forward(Pass& pass, const Variable& input) override;

  static std::string embedding_name(const std::string& name) { return name + ".embedding.weight"; }

 private:
  Parameter* embedding_;
  Child* lstm_ = nullptr;
  std::vector<Child*> mlp_;
  ActivationKind activation_;
};

}  // namespace braid::prompt
