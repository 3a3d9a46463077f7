#include "megatron_core/text/chat/renderer.h"

#include <algorithm>

#include "megatron_core/support/text.h"
#include "megatron_core/text/jinja/printing.h"

namespace braid::chat {
namespace {

using jinja::Value;

// Words for the trial conversations, which no template treats specially.
constexpr const char* kFirstAnswer = "Zq1";
constexpr const char* kSecondQuestion = "Zq2";
constexpr const char* kLastAnswer = "Zq3";

bool has(const std::optional<std::string>& text, std::string_view word) {
  return text && text->find(word) != std::string::npos;
}

OrderedJson trial_tools() {
  return OrderedJson::parse(R"([{"type": "function", "function": {"name": "look", "description": "Looks.",
      "parameters": {"type": "object", "properties": {"place": {"type": "string", "description": "Where."}},
                     "required": ["place"]}}}])");
}

Conversation trial_call() {
  Conversation conversation{.tools = trial_tools()};
  conversation.add("user", "Hello");
  conversation.add("assistant", "");
  const OrderedJson function{{"name", "look"}, {"arguments", {{"place", kLastAnswer}}}};
  conversation.messages[1]["tool_calls"].push_back(
      {{"id", "123456789"}, {"type", "function"}, {"function", function}});
  return conversation;
}

Value unmarked(const OrderedJson& json) {
  return Value::from_json(json, [](const std::string& text) { return jinja::Text{text}; });
}

Value marked(const OrderedJson& json, const Origin& origin, std::vector<Origin>& origins) {
  return Value::from_json(json, [&](const std::string& chars) {
    jinja::Text text{chars};
    if (trim(chars).empty()) return text;
    text.mark(static_cast<int>(origins.size()));
    origins.push_back(origin);
    return text;
  });
}

Value marked_message(const OrderedJson& message, int64_t index, std::vector<Origin>& origins) {
  std::vector<std::pair<Value, Value>> fields;
  for (const auto& item : message.items()) {
    Value& value = fields.emplace_back(item.key(), Value()).second;
    if (item.key() == "role") {
      value = unmarked(item.value());
    } else if (item.key() == "content" && item.value().is_array()) {
      const Value text = marked(item.value().at(0).at("text"), {index, item.key()}, origins);
      value = std::vector<Value>(1, Value::map_of({{"type", "text"}, {"text", text}}));
    } else if (item.key() == "tool_calls") {
      std::vector<Value> calls;
      for (const OrderedJson& call : item.value())
        calls.push_back(marked(call, {index, item.key(), std::ssize(calls)}, origins));
      value = calls;
    } else {
      value = marked(item.value(), {index, item.key()}, origins);
    }
  }
  return Value::map_of(fields);
}

}  // namespace

Renderer::Renderer(std::string source, const Tokenizer& tokenizer, OrderedJson options)
    : source_(std::move(source)), template_(source_), tokenizer_(tokenizer), options_(std::move(options)) {
  try_answers();
  try_tool_calls();
}

Conversation Renderer::adapted(Conversation conversation) const {
  for (OrderedJson& message : conversation.messages) {
    const bool has_calls = message.contains("tool_calls");
    OrderedJson& content = message["content"];
    if (has_calls && needs_null_beside_calls_ && is_empty_text(content)) {
      content = nullptr;
    } else if (needs_content_parts_) {
      content = OrderedJson::array({{{"type", "text"}, {"text", content}}});
    }
    if (!has_calls) continue;
    for (OrderedJson& call : message["tool_calls"]) {
      OrderedJson& function = call.contains("function") ? call["function"] : call;
      if (!function.contains("arguments")) continue;
      OrderedJson& arguments = function["arguments"];
      if (arguments.is_object() && !takes_object_arguments_) {
        arguments = jinja::to_json(unmarked(arguments)).chars;
      } else if (arguments.is_string() && takes_object_arguments_ && !writes_objects_as_python_) {
        const std::string text = arguments;
        arguments = trim(text).empty() ? OrderedJson::object()
                                       : parse_ordered_json(text, "a tool call's 'arguments'");
      }
    }
  }
  return conversation;
}

Rendered Renderer::render(const Conversation& conversation, int64_t count, bool prompts_assistant) const {
  Rendered result;
  reading("the chat template cannot be rendered", [&] {
    jinja::Variables variables;
    for (const auto& [name, text] : tokenizer_.parts().template_variables) variables[name] = text;
    for (const OrderedJson* options : {&options_, &conversation.options}) {
      for (const auto& item : options->items()) variables[item.key()] = unmarked(item.value());
    }
    for (const auto& [name, given] :
         {std::pair{"tools", &conversation.tools}, {"documents", &conversation.documents}}) {
      if (!given->is_null() || !variables.contains(name))
        variables[name] = marked(*given, {.field = name}, result.origins);
    }
    std::vector<Value> messages;
    messages.reserve(count);
    for (int64_t i = 0; i < count; ++i)
      messages.push_back(marked_message(conversation.messages[i], i, result.origins));
    variables["messages"] = messages;
    variables["add_generation_prompt"] = prompts_assistant;
    result.text = template_.render(std::move(variables));
  });
  return result;
}

std::optional<std::string> Renderer::try_rendering(Conversation conversation) const {
  try {
    const int64_t count = std::ssize(conversation.messages);
    return render(adapted(std::move(conversation)), count, false).text.chars;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

std::vector<int32_t> Renderer::special_tokens_in(std::string_view text) const {
  std::vector<int32_t> ids = tokenizer_.encode(text);
  std::erase_if(ids, [&](int32_t id) { return !tokenizer_.is_special(id); });
  return ids;
}

// An answer's stop token is the first special token after the answer.
void Renderer::try_answers() {
  Conversation trial;
  trial.add("user", "Hello");
  trial.add("assistant", kFirstAnswer);
  trial.add("user", kSecondQuestion);
  trial.add("assistant", kLastAnswer);
  std::optional<std::string> found;
  const auto is_whole = [&] { return has(found, kSecondQuestion) && has(found, kLastAnswer); };
  // Templates for tool use may need tools, and those of models that see pictures may need content in parts.
  for (int attempt = 0; attempt < 4 && !is_whole(); ++attempt) {
    trial.tools = attempt % 2 == 1 ? trial_tools() : OrderedJson();
    needs_content_parts_ = attempt >= 2;
    found = try_rendering(trial);
  }
  if (!is_whole()) {
    needs_content_parts_ = false;
    render(trial, std::ssize(trial.messages),
           false);  // refuses with the template's own reason, if it has one
    refuse("it leaves out what the user or the assistant says");
  }
  const std::string text = found.value_or("");
  const size_t question = text.find(kSecondQuestion);
  const size_t answer = std::min(text.find(kFirstAnswer), question);
  const std::vector<int32_t> after_first = special_tokens_in(text.substr(answer, question - answer));
  const std::vector<int32_t> after_last = special_tokens_in(text.substr(text.rfind(kLastAnswer)));
  ends_at_next_role_ = after_last.empty() && !after_first.empty();
  if (!after_last.empty()) closing_tokens_.push_back(after_last.front());
  if (!after_first.empty()) closing_tokens_.push_back(after_first.front());
  if (!closing_tokens_.empty()) stop_tokens_.push_back(closing_tokens_.front());
}

void Renderer::try_tool_calls() {
  std::optional<std::string> text;
  for (int attempt = 0; attempt < 4 && !has(text, kLastAnswer); ++attempt) {
    takes_object_arguments_ = attempt % 2 == 0;
    needs_null_beside_calls_ = attempt >= 2;
    text = try_rendering(trial_call());
  }
  if (!text || !has(text, kLastAnswer)) {  // the template has no tool calls
    takes_object_arguments_ = true;
    needs_null_beside_calls_ = false;
    return;
  }
  writes_objects_as_python_ = has(text, fmt::format("{{'place': '{}'}}", kLastAnswer));
  std::vector<int32_t> after = special_tokens_in(text->substr(text->rfind(kLastAnswer)));
  if (ends_at_next_role_) {
    Conversation answered = trial_call();
    answered.add("tool", kSecondQuestion);
    const std::string longer = try_rendering(answered).value_or("");
    after = special_tokens_in(longer.starts_with(*text) ? longer.substr(text->size()) : "");
    after.resize(std::min<size_t>(after.size(), 1));
  }
  if (after.empty() || std::ranges::find_first_of(after, closing_tokens_) != after.end()) return;
  stop_tokens_.push_back(after.back());
  closing_tokens_.push_back(after.back());
}

}  // namespace braid::chat
