#include "megatron_core/text/chat/losses.h"

#include "megatron_core/support/text.h"

namespace braid::chat {
namespace {

// Whether the content has reasoning before a </think>, and the rendering has less of the content than that.
bool loses_reasoning(const OrderedJson& content, size_t bytes_rendered) {
  if (!content.is_string()) return false;
  const std::string_view text = content.get_ref<const std::string&>();
  const size_t close = text.find("</think>");
  if (close == std::string_view::npos) return false;
  const size_t reasoning = trim(replace_all(text.substr(0, close), "<think>", "")).size();
  return reasoning > 0 && bytes_rendered < reasoning + trim(text.substr(text.rfind("</think>") + 8)).size();
}

// Numbers and flags leave no marks in the text, so only their names can be looked for in the template.
std::set<std::string> describe_unused_settings(const Renderer& renderer, const Conversation& conversation) {
  std::set<std::string> losses;
  for (const OrderedJson& message : conversation.messages) {
    for (const auto& item : message.items()) {
      const bool has_no_words = item.value().is_number() || item.value().is_boolean();
      if (has_no_words && !is_label(item.key()) && !renderer.mentions(item.key()))
        losses.insert(fmt::format("the chat template does not use a message's '{}'", item.key()));
    }
  }
  for (const OrderedJson* options : {&renderer.options(), &conversation.options}) {
    for (const auto& item : options->items()) {
      if (!renderer.mentions(item.key()))
        losses.insert(fmt::format("the chat template does not use '{}' of chat_template_kwargs", item.key()));
    }
  }
  return losses;
}

}  // namespace

Losses find_losses(const Renderer& renderer, const Conversation& conversation, const Rendered& whole) {
  std::map<std::tuple<int64_t, std::string, int64_t>, size_t> bytes_rendered;
  const auto entry = [&](const Origin& origin) -> size_t& {
    return bytes_rendered[{origin.message, origin.field, origin.call}];
  };
  for (const Origin& origin : whole.origins) entry(origin);
  for (const jinja::Mark& mark : whole.text.marks) {
    if (mark.origin != jinja::kGenerated) entry(whole.origins[mark.origin]) += mark.end - mark.begin;
  }
  Losses losses{.others = describe_unused_settings(renderer, conversation)};
  for (const auto& [place, bytes] : bytes_rendered) {
    const auto& [index, field, call] = place;
    if (index < 0) {
      if (bytes == 0)
        losses.essential.insert(fmt::format("the chat template leaves out the record's '{}'", field));
      continue;
    }
    const OrderedJson& message = conversation.messages[index];
    const std::string role = message.at("role");
    if (field == "content" && conversation.is_scored[index] && loses_reasoning(message.at(field), bytes)) {
      losses.others.insert(
          "the chat template cuts the reasoning, up to </think>, from an answer that is trained");
    } else if (bytes == 0 && call > 0) {
      losses.essential.insert("the chat template leaves out tool calls after a message's first");
    } else if (bytes == 0 && (!is_label(field) || (field == "name" && role != "tool"))) {
      const bool is_essential = field == "tool_calls" || (field == "content" && role != "assistant");
      (is_essential ? losses.essential : losses.others)
          .insert(
              fmt::format("the chat template leaves out '{}' of a message with the role {}", field, role));
    }
  }
  return losses;
}

}  // namespace braid::chat
