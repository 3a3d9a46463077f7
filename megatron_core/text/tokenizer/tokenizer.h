// The tokenizer, which turns text into token ids, and ids back into bytes.
#pragma once

#include <map>
#include <memory>
#include <span>

#include "megatron_core/text/tokenizer/added_tokens.h"
#include "megatron_core/text/tokenizer/vocabulary.h"

namespace braid {

struct TokenizerParts {
  std::string name;
  std::shared_ptr<const Vocabulary>
      vocabulary;  // null for a model that has no tokenizer: it cannot read text
  std::vector<AddedToken> added;
  std::vector<int32_t> prefix, suffix;  // what goes around a whole text: usually BOS, or nothing
  std::optional<int32_t> bos, eos;
  bool splits_special_tokens = false;  // the texts of BOS, EOS and the like are ordinary text
  // For SentencePiece, as transformers' `legacy`: a space goes before the text after an added token too.
  bool is_legacy = true;
  std::map<std::string, std::string> template_variables;  // bos_token and the like
  std::optional<std::string> chat_template;
  std::map<std::string, std::string> named_chat_templates;  // such as tool_use
  std::map<std::string, std::string> files;                 // the files that were read: contents by name
  std::map<std::string, std::string>
      template_files;  // further files of chat templates, outside the fingerprint
};

// Any number of threads may use one tokenizer at once. Text must be UTF-8.
class Tokenizer {
 public:
  explicit Tokenizer(TokenizerParts parts);

  const TokenizerParts& parts() const { return parts_; }
  int64_t vocabulary_size() const { return size_; }
  // The EOS token. Refuses if the tokenizer has none.
  int32_t end_of_document() const;
  bool is_special(int32_t id) const;

  // The ids of `text`, without the tokenizer's prefix and suffix.
  std::vector<int32_t> encode(std::string_view text) const;
  // Like `encode`, and turns each span of the text's bytes into the span of the tokens that overlap it.
  std::vector<int32_t> encode_with_spans(std::string_view text, std::vector<Range>& spans) const;
  // Like `encode`, for text that follows other text. A leading space is dropped if the tokenizer supplies a
  // space of its own.
  std::vector<int32_t> encode_following(std::string_view text) const;
  bool supplies_space() const { return supplies_space_; }
  // A place near the end of `text` where `encode` of the part before and `encode_following` of the rest give
  // the ids of the whole, whatever comes after; 0 if none is found.
  size_t late_cut(std::string_view text) const;

  // A token's bytes. Empty for an id that the tokenizer lacks, as a model with a padded vocabulary may give.
  std::string bytes_of(int32_t id) const;

  // A hash that differs between tokenizers that could give different ids.
  uint64_t fingerprint() const;
  // Writes files that give transformers the same ids. `chat_template`, if it is another than the tokenizer's,
  // takes the place of all the tokenizer's templates. `model_type` is that of a model in the same folder.
  void save(const std::string& folder, const std::optional<std::string>& chat_template = std::nullopt,
            std::string_view model_type = "") const;

 private:
  // A place between two tokens: the bytes before it, and the tokens before it.
  struct Boundary {
    int64_t byte = 0, token = 0;
  };

  // Also lists the places where added tokens meet other text.
  std::vector<int32_t> encode(std::string_view text, bool starts_text,
                              std::vector<Boundary>* boundaries) const;
  std::vector<int64_t> token_ends(std::string_view text, std::span<const int32_t> ids) const;
  Range tokens_at(std::string_view text, bool starts_text, std::span<const int32_t> ids) const;

  TokenizerParts parts_;
  int64_t size_ = 0;
  std::map<int32_t, AddedToken> added_by_id_;
  AddedTokenFinder before_normalizing_, after_normalizing_;
  bool supplies_space_ = false;
};

}  // namespace braid
