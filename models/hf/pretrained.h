// A Hugging Face model, opened.
#pragma once

#include "megatron_core/text/tokenizer/load.h"
#include "models/hf/stored_weights.h"

namespace braid::hf {

// The config and the tokenizer are read at once. The weights, which may have to be downloaded, wait to be
// asked for.
class Pretrained {
 public:
  // `name` is a folder or a hub name.
  Pretrained(const std::string& name, Console& console);

  const StoredModel& model() const { return model_; }
  const TokenizerPointer& tokenizer() const { return tokenizer_; }
  std::shared_ptr<const StoredWeights> open_weights() {
    return std::make_shared<StoredWeights>(files_, model_);
  }

 private:
  ModelFiles files_;
  StoredModel model_;
  TokenizerPointer tokenizer_;
};

// The tokens at which generation ends.
std::vector<int32_t> stop_tokens(const StoredModel& model, const Tokenizer& tokenizer);

}  // namespace braid::hf
