// The base class of a family whose layers are made of the shared blocks. The family's recipe chooses the
// blocks, and the model's GptConfig has their sizes and factors.
#pragma once

#include "models/blocks/attention.h"
#include "models/blocks/decoder_layer.h"
#include "models/blocks/mixture.h"
#include "models/blocks/mlp.h"
#include "models/families/config_file.h"
#include "models/family.h"

namespace braid::families {

class DecoderFamily : public ModelFamily {
 public:
  using ModelFamily::ModelFamily;

  virtual LayerRecipe layer(const Model& model, int64_t index) const = 0;
  // By default, files store each tensor under its logical name, which is Llama's name for it.
  TensorNames tensor_names() const override {
    return {.base_prefix = "model.", .buffers = {"rotary_emb.inv_freq"}};
  }
  std::unique_ptr<Architecture> make(const Model& model, const RankGroups& groups) const override;
  int64_t longest_sequence(const Model& model) const override;
  int64_t largest_tensor_size(const Model& model) const override;
  std::string nemo_name(const std::string& tensor) const override;

 protected:
  std::vector<LayerRecipe> layers(const Model& model) const;
};

// The one object of a family's class, for the table of families.
template <class Family>
const ModelFamily& instance() {
  static const Family family;
  return family;
}

// The feed-forward block of a model that may have experts in this layer.
MakeBlock mixture_or_mlp(const Model& model, int64_t index);

}  // namespace braid::families
