// Text to token ids.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "megatron_core/support/pinned.h"
#include "megatron_core/support/range.h"

namespace braid {

// Any number of threads may use one at once.
class Tokenizer : Pinned {
 public:
  virtual ~Tokenizer() = default;

  virtual int64_t vocabulary_size() const = 0;
  virtual int32_t end_of_document() const = 0;
  // Appends the ids of `text`.
  virtual void encode(std::string_view text, std::vector<int32_t>& ids) const = 0;

  // Differs between tokenizers that could give different ids.
  virtual std::string fingerprint() const = 0;
  // Writes the files from which transformers loads this tokenizer.
  virtual void save(const std::string& folder) const = 0;
};

}  // namespace braid
