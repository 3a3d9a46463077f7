// A whole decoder from the shared blocks: embeddings, pre-norm layers, and a head that gives the loss. A
// family with another kind of layer derives from DecoderModel, and overrides `layer`.
#pragma once

#include "models/architecture.h"
#include "models/blocks/parts.h"

namespace braid {

class DecoderModel : public Architecture {
 public:
  DecoderModel(const GptConfig& config, const RankGroups& groups)
      : config_(config), rotary_(config), parts_{config_, groups, rotary_} {}

  std::unique_ptr<Module> embeddings() override;
  std::unique_ptr<Module> layer(int64_t index) override;
  std::unique_ptr<Module> head(Parameter* tied) override;

 protected:
  const BlockParts& parts() const { return parts_; }
  static std::string layer_name(int64_t index) { return "model.layers." + std::to_string(index); }

 private:
  GptConfig config_;
  RotaryTable rotary_;
  BlockParts parts_;
};

}  // namespace braid
