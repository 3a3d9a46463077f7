// Conversations as tokens, exactly as a model's own template renders them.
#pragma once

#include "megatron_core/text/tokenizer/tokenizer.h"

namespace braid {

namespace jinja {
class Template;
}

struct ScoredTokens {
  std::vector<int32_t> ids;
  std::vector<int32_t> labels;  // not shifted: each label is its token's id, or kUnscored
};

class ChatTemplate {
 public:
  // `source` stands in for the tokenizer's own template. Refuses a template that braid cannot reproduce.
  explicit ChatTemplate(const Tokenizer& tokenizer, const std::optional<std::string>& source = std::nullopt);
  ~ChatTemplate();

  // The token that ends an assistant's turn.
  int32_t stop_token() const { return stop_token_; }

  // The tokens of a conversation with one user message, up to where the assistant's answer begins.
  std::vector<int32_t> prompt(const std::string& question, const std::optional<std::string>& system) const;
  // `example` is a JSON object with `messages`, and perhaps `tools`. What the assistant says is scored, from
  // the end of the prompt for each of its turns up to and including the first stop token.
  ScoredTokens example(std::string_view example) const;

 private:
  const Tokenizer& tokenizer_;
  std::unique_ptr<const jinja::Template> template_;
  int32_t stop_token_ = 0;
};

}  // namespace braid
