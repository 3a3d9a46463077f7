// Reads SentencePiece models, through the SentencePiece library.
#pragma once

#include "megatron_core/text/tokenizer/tokenizer.h"

namespace braid {

// Sets the vocabulary, BOS and EOS. With `finds_controls`, "<s>" and the like in text become control tokens,
// as they do in transformers; SentencePiece itself takes them for ordinary text.
// `parts.is_legacy` must be set before.
void read_sentencepiece(const std::string& model_bytes, bool finds_controls, TokenizerParts& parts);

}  // namespace braid
