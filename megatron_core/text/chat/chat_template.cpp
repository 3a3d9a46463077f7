#include "megatron_core/text/chat/chat_template.h"

#include <algorithm>

#include "megatron_core/autograd/micro_batch.h"
#include "megatron_core/text/chat/turns.h"

namespace braid {

ChatTemplate::ChatTemplate(const Tokenizer& tokenizer, std::optional<std::string> source, std::string options)
    : tokenizer_(tokenizer), source_(std::move(source)), options_(std::move(options)) {
  if (source_ == tokenizer.parts().chat_template) source_.reset();
}

ChatTemplate::~ChatTemplate() = default;

const chat::Renderer& ChatTemplate::renderer(bool has_tools) const {
  const TokenizerParts& parts = tokenizer_.parts();
  const bool takes_named = has_tools && !source_ && parts.named_chat_templates.contains("tool_use");
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<const chat::Renderer>& made = takes_named ? for_tools_ : usual_;
  if (made) return *made;
  const std::optional<std::string> text = takes_named ? parts.named_chat_templates.at("tool_use")
                                          : source_   ? source_
                                                      : parts.chat_template;
  if (!text)
    refuse("{} has no chat template. Use a chat model, or for training set model.data.chat_template",
           parts.name);
  try {
    made = std::make_unique<chat::Renderer>(*text, tokenizer_, OrderedJson::parse(options_));
  } catch (const InputError& error) {
    refuse(
        "braid cannot reproduce the chat template of {}: {}. Give a simpler one as model.data.chat_template, "
        "or "
        "render the examples with transformers and give input_ids and labels",
        parts.name, error.what());
  }
  return *made;
}

std::vector<int32_t> ChatTemplate::stop_tokens() const {
  std::vector<int32_t> tokens = renderer(false).stop_tokens();
  for (const int32_t id : renderer(true).stop_tokens()) {
    if (std::ranges::count(tokens, id) == 0) tokens.push_back(id);
  }
  return tokens;
}

std::vector<int32_t> ChatTemplate::prompt(const std::string& question,
                                          const std::optional<std::string>& system) const {
  Conversation conversation;
  if (system) conversation.add("system", *system);
  conversation.add("user", question);
  return prompt(conversation);
}

std::vector<int32_t> ChatTemplate::prompt(const Conversation& conversation) const {
  const chat::Renderer& chat = renderer(!conversation.tools.is_null());
  const Conversation adapted = chat.adapted(conversation);
  return tokenizer_.encode(chat.render(adapted, std::ssize(adapted.messages), true).text.chars);
}

// The text is tokenized whole, as transformers does it. A token that straddles an end of a turn is scored.
ScoredTokens ChatTemplate::example(const Conversation& conversation, std::set<std::string>& notes) const {
  const chat::Renderer& chat = renderer(!conversation.tools.is_null());
  const Conversation adapted = chat.adapted(conversation);
  const chat::Rendered whole = chat.render(adapted, std::ssize(adapted.messages), false);
  notes.merge(describe_losses(chat, adapted, whole));
  if (chat.stop_tokens().empty())
    notes.insert(
        "the chat template ends an answer with no special token, so the model will not learn to stop");

  std::vector<Range> spans = scored_spans(chat, adapted, whole);
  ScoredTokens tokens{.ids = tokenizer_.encode_with_spans(whole.text.chars, spans)};
  tokens.labels.assign(tokens.ids.size(), kUnscored);
  for (const Range span : spans)
    std::copy(tokens.ids.begin() + span.begin, tokens.ids.begin() + span.end,
              tokens.labels.begin() + span.begin);
  return tokens;
}

}  // namespace braid
