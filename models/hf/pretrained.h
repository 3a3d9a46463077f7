// A Hugging Face model in a folder or on the hub: its config, tokenizer and weights.
#pragma once

#include "megatron_core/text/tokenizer/load.h"
#include "models/hf/stored_model.h"
#include "models/hf/stored_weights.h"

namespace braid::hf {

// The constructor reads the config. The tokenizer and the weights, which may have to be downloaded, are
// opened only on request.
class Pretrained {
 public:
  // `name` is a folder or a hub name.
  Pretrained(const std::string& name, const Families& families, Console& console);

  const StoredModel& stored() const { return stored_; }
  // A name under which these very files are found again: a hub model's has its commit.
  std::string exact_name() const;
  TokenizerPointer tokenizer(SpecialTokens rules = SpecialTokens::AsInTransformers) {
    return model_tokenizer(files_, rules);
  }
  std::shared_ptr<const StoredWeights> open_weights(const Crew& crew = {}) {
    if (!weights_) weights_ = std::make_shared<StoredWeights>(files_, stored_.model, crew);
    return weights_;
  }

 private:
  ModelFiles files_;
  StoredModel stored_;
  std::shared_ptr<const StoredWeights> weights_;
};

// The tokens at which generation ends.
std::vector<int32_t> stop_tokens(const StoredModel& model, const Tokenizer& tokenizer);
// transformers stops only at the eos_token_id of generation_config.json. This adds the tokenizer's EOS there,
// and the tokens that end a turn of the model's chat template.
void add_stop_tokens(StoredModel& model, const Tokenizer& tokenizer);

}  // namespace braid::hf
