// Conversations as tokens, exactly as a model's own template renders them.
#pragma once

#include <mutex>
#include <set>

#include "megatron_core/text/tokenizer/tokenizer.h"

namespace braid {

struct Conversation;
namespace chat {
class Renderer;
}

struct ScoredTokens {
  std::vector<int32_t> ids;
  std::vector<int32_t> labels;  // not shifted: each label is its token's id, or kUnscored
};

// Any number of threads may use one template at once. Each method refuses a template that braid cannot
// reproduce.
class ChatTemplate {
 public:
  // `source` stands in for the tokenizer's own templates. `options` is a JSON object of template variables.
  explicit ChatTemplate(const Tokenizer& tokenizer, std::optional<std::string> source = std::nullopt,
                        std::string options = "{}");
  ~ChatTemplate();

  bool exists() const { return source_ || tokenizer_.parts().chat_template; }
  // The tokens that end an assistant's turn. Empty if the template ends a turn with plain text.
  std::vector<int32_t> stop_tokens() const;

  // The tokens of a conversation with one user message, up to where the assistant's answer begins.
  std::vector<int32_t> prompt(const std::string& question, const std::optional<std::string>& system) const;
  // The same for any conversation.
  std::vector<int32_t> prompt(const Conversation& conversation) const;
  // The tokens of a whole conversation, with the assistant's turns scored. Adds to `notes` what the template
  // leaves out of the conversation.
  ScoredTokens example(const Conversation& conversation, std::set<std::string>& notes) const;

 private:
  // As in transformers, a conversation with tools takes the template named tool_use, if there is one.
  const chat::Renderer& renderer(bool has_tools) const;

  const Tokenizer& tokenizer_;
  std::optional<std::string> source_;
  std::string options_;
  // A template is parsed on first use: data that has no conversations needs none.
  mutable std::mutex mutex_;
  mutable std::unique_ptr<const chat::Renderer> usual_, for_tools_;
};

}  // namespace braid
