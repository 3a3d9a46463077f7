// One chat template, with what braid learns about it by rendering a few trial conversations: the forms in
// which it takes content and tool calls, and the tokens that end an assistant's turn.
#pragma once

#include "megatron_core/text/chat/conversation.h"
#include "megatron_core/text/jinja/jinja.h"
#include "megatron_core/text/tokenizer/tokenizer.h"

namespace braid::chat {

// Where one string of a conversation lies.
struct Origin {
  int64_t message = -1;  // -1 for the tools, the documents and the options
  std::string field;
  int64_t call = 0;  // which of the message's tool calls
};

struct Rendered {
  jinja::Text text;
  std::vector<Origin> origins;  // what the origins of the text's marks stand for; blank strings have none
};

class Renderer {
 public:
  // `options` are the template's variables where a conversation does not set them. Refuses a template that
  // cannot render a plain conversation.
  Renderer(std::string source, const Tokenizer& tokenizer, OrderedJson options);

  // Puts content and tool calls into the forms that this template takes.
  Conversation adapted(Conversation conversation) const;
  // Renders the first `count` messages of an adapted conversation.
  Rendered render(const Conversation& conversation, int64_t count, bool prompts_assistant) const;

  const Tokenizer& tokenizer() const { return tokenizer_; }
  const OrderedJson& options() const { return options_; }
  bool has_generation_blocks() const { return template_.has_generation_blocks(); }
  // Whether the template's source has this name anywhere.
  bool mentions(const std::string& name) const { return source_.find(name) != std::string::npos; }

  // The special tokens at which generation stops: after an answer, and after a tool call.
  const std::vector<int32_t>& stop_tokens() const { return stop_tokens_; }
  // The stop tokens, and the token that takes their place once the conversation has gone on.
  const std::vector<int32_t>& closing_tokens() const { return closing_tokens_; }
  // Whether nothing closes an answer, so that the next message's first token ends the turn, as in GLM.
  bool ends_at_next_role() const { return ends_at_next_role_; }

 private:
  std::optional<std::string> try_rendering(Conversation conversation) const;
  std::vector<int32_t> special_tokens_in(std::string_view text) const;
  void try_answers();
  void try_tool_calls();

  std::string source_;
  jinja::Template template_;
  const Tokenizer& tokenizer_;
  OrderedJson options_;
  bool needs_content_parts_ = false;
  bool needs_null_beside_calls_ = false;
  bool takes_object_arguments_ = true;
  bool writes_objects_as_python_ = false;
  bool ends_at_next_role_ = false;
  std::vector<int32_t> stop_tokens_, closing_tokens_;
};

}  // namespace braid::chat
