// Text to token ids, and back.
#pragma once

#include <map>
#include <memory>

#include "megatron_core/text/tokenizer/added_tokens.h"
#include "megatron_core/text/tokenizer/vocabulary.h"

namespace braid {

struct TokenizerParts {
  std::string name;
  std::unique_ptr<Vocabulary> vocabulary;  // null for a model that has no tokenizer: it cannot read text
  std::vector<AddedToken> added;
  std::vector<int32_t> prefix, suffix;  // what goes around a whole text: usually BOS, or nothing
  std::optional<int32_t> bos, eos;
  std::map<std::string, std::string> template_variables;  // bos_token and the like
  std::optional<std::string> chat_template;
  std::map<std::string, std::string> files;  // the contents, by name, from which transformers loads it
};

// Any number of threads may use one at once. Text must be UTF-8.
class Tokenizer {
 public:
  explicit Tokenizer(TokenizerParts parts);

  const TokenizerParts& parts() const { return parts_; }
  int64_t vocabulary_size() const { return size_; }
  // Refuses if there is none.
  int32_t end_of_document() const;
  bool is_special(int32_t id) const;

  // Without the prefix and suffix.
  std::vector<int32_t> encode(std::string_view text) const;
  // The same for text that follows other text: less its first space, if the tokenizer supplies one of its
  // own.
  std::vector<int32_t> encode_following(std::string_view text) const;
  bool supplies_space() const { return supplies_space_; }
  // Puts the prefix in front, unless the text began with it already.
  void add_prefix(std::vector<int32_t>& ids) const;
  // A place near the end of `text` where `encode` of the part before and `encode_following` of the rest give
  // the ids of the whole, whatever comes after; 0 if none is found.
  size_t late_cut(std::string_view text) const;

  // Empty for an id that the tokenizer lacks, as a model with a padded vocabulary may give.
  std::string bytes_of(int32_t id) const;

  // Differs between tokenizers that could give different ids.
  uint64_t fingerprint() const;
  void save(const std::string& folder) const;

 private:
  TokenizerParts parts_;
  int64_t size_ = 0;
  std::map<int32_t, AddedToken> added_by_id_;
  AddedTokenFinder before_normalizing_, after_normalizing_;
  bool supplies_space_ = false;
};

}  // namespace braid
