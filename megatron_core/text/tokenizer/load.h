// Every way to get a tokenizer.
#pragma once

#include "megatron_core/hub/model_files.h"
#include "megatron_core/text/tokenizer/tokenizer.h"

namespace braid {

using TokenizerPointer = std::shared_ptr<const Tokenizer>;

// The byte tokenizer needs no files: each byte is its own id, and 256 ends a document.
TokenizerPointer byte_tokenizer();
TokenizerPointer gpt2_tokenizer(const std::string& vocabulary_path, const std::string& merges_path);
TokenizerPointer sentencepiece_tokenizer(const std::string& path);

// A model's tokenizer, from tokenizer.json; else from vocab.json with merges.txt; else from tokenizer.model.
// If the model has none of these files, the result cannot read text.
TokenizerPointer model_tokenizer(ModelFiles& model);

// `name` is "bytes", a tokenizer.json, a SentencePiece model, a model's folder or a hub name.
TokenizerPointer named_tokenizer(const std::string& name, Console& console);

}  // namespace braid
