// Adding special tokens to a tokenizer.
#pragma once

#include "megatron_core/text/tokenizer/load.h"

namespace braid {

struct ExtendedTokenizer {
  TokenizerPointer tokenizer;  // its files have the new tokens too
  std::vector<int64_t> ids;    // of each text
};

// New tokens take the ids after the tokenizer's last. A text that is an added token already keeps its id.
ExtendedTokenizer add_special_tokens(const Tokenizer& tokenizer, const std::vector<std::string>& texts);

}  // namespace braid
