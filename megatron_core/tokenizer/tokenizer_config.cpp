#include "megatron_core/tokenizer/tokenizer_config.h"

#include "megatron_core/tokenizer/byte_tokenizer.h"

namespace braid {

void TokenizerConfig::declare(const config::Section& tokenizer) {
  tokenizer.choice("library", library, {{"bytes", Library::Bytes}}, "The kind of tokenizer.");
}

std::shared_ptr<const Tokenizer> make_tokenizer(const TokenizerConfig& /*config*/) {
  return std::make_shared<ByteTokenizer>();
}

}  // namespace braid
