// Two tiny tokenizer.json files, one of each kind.
#pragma once

#include "megatron_core/io/json.h"
#include "megatron_core/text/tokenizer/load.h"
#include "tests/support/helpers.h"

namespace braid::test {

// All bytes; "aa", "ab" and " b"; and the special tokens <|endoftext|> and <|end|>.
Json byte_level_example();
// Llama 2's kind: all bytes as fallbacks; " ", "a", "b", " a" and " ab"; <s> before a text, and </s>.
Json byte_fallback_example();

TokenizerPointer load_tokenizer(const Json& file);

}  // namespace braid::test
