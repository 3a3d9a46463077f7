// The files from which transformers, and braid again, get exactly the ids that a tokenizer gives.
// tokenizer.json holds the whole tokenizer, and tokenizer_config.json names the class that takes it as it is.
#pragma once

#include "megatron_core/io/json_fwd.h"
#include "megatron_core/text/tokenizer/tokenizer.h"

namespace braid {

inline constexpr const char* kTokenizerFile = "tokenizer.json";
inline constexpr const char* kTokenizerSettingsFile = "tokenizer_config.json";
inline constexpr const char* kSentencePieceFile = "tokenizer.model";

// Contents by name. `model_type` is that of the config.json beside them, or empty. A file that says the right
// thing already keeps its bytes.
std::map<std::string, std::string> saved_files(const Tokenizer& tokenizer, std::string_view model_type);
// Adds what a tokenizer_config.json needs to stand without the defaults of the class that it names.
void complete_settings(const TokenizerParts& parts, Json& settings);
// Whether this tokenizer.json is, unchanged, what `saved_files` made of the SentencePiece model beside it.
bool is_made_from_sentencepiece(std::string_view tokenizer_json, const Json& settings);

}  // namespace braid
