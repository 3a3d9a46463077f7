// The base of a family whose layers are the shared blocks, as the model's GptConfig sets them.
#pragma once

#include "models/families/config_file.h"
#include "models/family.h"

namespace braid::families {

class DecoderFamily : public ModelFamily {
 public:
  using ModelFamily::ModelFamily;

  // The blocks' logical names, which are Llama's.
  TensorNames tensor_names() const override {
    return {.base_prefix = "model.", .buffers = {"rotary_emb.inv_freq"}};
  }
  std::unique_ptr<Architecture> make(const Model& model, const RankGroups& groups) const override;
  int64_t longest_sequence(const Model& model) const override;
  std::string nemo_name(const std::string& tensor) const override;
};

}  // namespace braid::families
