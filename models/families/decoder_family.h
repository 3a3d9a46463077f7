// The base class of a family whose layers are the shared blocks, configured by the model's GptConfig.
#pragma once

#include "models/families/config_file.h"
#include "models/family.h"

namespace braid::families {

class DecoderFamily : public ModelFamily {
 public:
  using ModelFamily::ModelFamily;

  // By default, files store each tensor under its logical name, which is Llama's name for it.
  TensorNames tensor_names() const override {
    return {.base_prefix = "model.", .buffers = {"rotary_emb.inv_freq"}};
  }
  std::unique_ptr<Architecture> make(const Model& model, const RankGroups& groups) const override;
  int64_t longest_sequence(const Model& model) const override;
  int64_t largest_tensor_size(const Model& model) const override;
  std::string nemo_name(const std::string& tensor) const override;
};

}  // namespace braid::families
