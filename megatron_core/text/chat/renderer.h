// One chat template, with what braid learns about it by rendering a few trial conversations: the forms in
// which it takes content and tool calls, and the tokens that end an assistant's turn.
#pragma once

#include <ctime>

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

// Fields that name a message or link it to another. A template may print them in a turn's header.
inline bool is_label(const std::string& field) {
  return field == "name" || field == "id" || field.ends_with("_id");
}

// What a template leaves off the last turn of a conversation: some text, and then the stop token.
struct Ending {
  std::string text;
  int32_t token = 0;
};

struct Rendered {
  jinja::Text text;
  std::vector<Origin> origins;  // what the origins of the text's marks stand for; blank strings have none
};

class Renderer {
 public:
  // `options` are the template's variables where a conversation does not set them, and `date` is what it
  // takes for today. Refuses a template that cannot render a plain conversation.
  Renderer(std::string source, const Tokenizer& tokenizer, OrderedJson options, const std::tm& date);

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
  // Absent if the template closes the last turn by itself. GLM's and Apertus's close a turn only when the
  // next one begins. The turns of a template that has no stop token at all end with EOS.
  const std::optional<Ending>& ending(bool has_calls) const {
    return has_calls ? call_ending_ : answer_ending_;
  }
  // Whether a prompt and its answer have the template's own text around a user's message.
  bool has_rendered(std::string_view prompt, std::string_view answer) const;

 private:
  std::optional<std::string> try_rendering(Conversation conversation, bool prompts_assistant = false) const;
  std::vector<int32_t> special_tokens_in(std::string_view text) const;
  void try_answers();
  void find_ending(std::string_view after_first, std::string_view after_last);
  void find_cues(Conversation trial, std::string_view text);
  void try_tool_calls();

  std::string source_;
  jinja::Template template_;
  const Tokenizer& tokenizer_;
  OrderedJson options_;
  std::tm date_;
  bool needs_content_parts_ = false;
  bool needs_null_beside_calls_ = false;
  bool takes_object_arguments_ = true;
  bool writes_objects_as_python_ = false;
  bool ends_at_next_role_ = false;
  std::vector<int32_t> stop_tokens_, closing_tokens_;
  std::optional<Ending> answer_ending_, call_ending_;
  std::string before_question_, after_question_;  // the template's text, trimmed
};

}  // namespace braid::chat
