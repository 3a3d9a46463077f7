// The `model.tokenizer` settings.
#pragma once

#include <memory>

#include "megatron_core/config/schema.h"
#include "megatron_core/tokenizer/tokenizer.h"

namespace braid {

struct TokenizerConfig {
  enum class Library { Bytes };

  Library library = Library::Bytes;

  void declare(const config::Section& tokenizer);
};

std::shared_ptr<const Tokenizer> make_tokenizer(const TokenizerConfig& config);

}  // namespace braid
