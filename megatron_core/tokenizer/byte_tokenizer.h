// The tokenizer that needs no files: each byte is its own id, and 256 ends a document.
#pragma once

#include "megatron_core/tokenizer/tokenizer.h"

namespace braid {

class ByteTokenizer final : public Tokenizer {
 public:
  int64_t vocabulary_size() const override { return 257; }
  int32_t end_of_document() const override { return 256; }
  void encode(std::string_view text, std::vector<int32_t>& ids) const override;
  std::string fingerprint() const override { return "bytes"; }
  void save(const std::string& folder) const override;
};

}  // namespace braid
