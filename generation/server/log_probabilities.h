// A choice's `logprobs`, in the two forms of OpenAI's API.
#pragma once

#include "generation/server/served_model.h"

namespace braid::server {

// Has an entry for a stop token too, as lm-eval needs. If `echoed` is set, its first token comes first, with
// no score. `characters` is the length of the choice's text before these tokens, and is moved on.
OrderedJson completion_scores(const std::vector<Token>& tokens, const PreparedPrompt* echoed,
                              const Tokenizer& tokenizer, int64_t& characters);

// Has no entry for a stop token.
OrderedJson chat_scores(const std::vector<Token>& tokens, const Tokenizer& tokenizer);

}  // namespace braid::server
