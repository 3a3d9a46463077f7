// A whole decoder from the shared blocks: embeddings, layers, and a head that gives the loss. A
// family whose layers no recipe describes derives from DecoderModel, and overrides `layer`.
#pragma once

#include "models/architecture.h"
#include "models/blocks/decoder_layer.h"

namespace braid {

class DecoderModel : public Architecture {
 public:
  // `recipes` has one for each layer.
  DecoderModel(GptConfig config, const RankGroups& groups, std::vector<LayerRecipe> recipes)
      : config_(std::move(config)), groups_(groups), recipes_(std::move(recipes)) {}

  std::unique_ptr<Module> embeddings() override;
  std::unique_ptr<Module> layer(int64_t index) override;
  std::unique_ptr<Module> head(Parameter* tied) override;

 protected:
  const GptConfig& config() const { return config_; }
  const RankGroups& groups() const { return groups_; }
  // The parts for a layer. A family whose layers differ in size gives a config of its own, which must last.
  BlockParts parts(int64_t layer) { return parts(layer, config_); }
  BlockParts parts(int64_t layer, const GptConfig& config);
  const LayerRecipe& recipe(int64_t layer) const { return recipes_[layer]; }
  static std::string layer_name(int64_t index) { return "model.layers." + std::to_string(index); }

 private:
  GptConfig config_;
  const RankGroups& groups_;
  std::vector<LayerRecipe> recipes_;
  std::list<RotaryTable> rotary_tables_;  // one for each kind of layer
};

}  // namespace braid
