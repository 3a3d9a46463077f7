#include "megatron_core/data/finetuning/chat_forms.h"

#include <map>

#include "megatron_core/support/text.h"

namespace braid {
namespace {

constexpr size_t kMostMessages = 2000;

// A role may be in any letter case. "function_call" stays as it is, for the caller to turn into a tool call.
std::string role_of(const OrderedJson& given) {
  static const std::map<std::string, std::string> kRoles{{"system", "system"},
                                                         {"developer", "developer"},
                                                         {"user", "user"},
                                                         {"human", "user"},
                                                         {"assistant", "assistant"},
                                                         {"gpt", "assistant"},
                                                         {"model", "assistant"},
                                                         {"bot", "assistant"},
                                                         {"chatgpt", "assistant"},
                                                         {"tool", "tool"},
                                                         {"observation", "tool"},
                                                         {"function", "tool"},
                                                         {"function_response", "tool"},
                                                         {"ipython", "ipython"},
                                                         {"function_call", "function_call"}};
  const auto found = kRoles.find(lowercase(trim(given.get_ref<const std::string&>())));
  if (found == kRoles.end())
    refuse("a message has the role {:.60}; the roles are system, user, assistant and tool", given.dump());
  return found->second;
}

// A number stands for its digits, and a list of text parts for their text together.
std::string content_of(const OrderedJson& content) {
  if (content.is_string()) return content;
  if (content.is_number() || content.is_boolean()) return content.dump();
  if (!content.is_array()) refuse("a message's \"content\" must be text, and one is {:.200}", content.dump());
  std::string text;
  for (const OrderedJson& part : content) {
    if (part.is_string()) {
      text += part.get<std::string>();
      continue;
    }
    const char* field = part.contains("text") ? "text" : part.contains("value") ? "value" : "content";
    if (!part.contains(field) || !part[field].is_string() ||
        part.value("type", OrderedJson("text")) != "text")
      refuse("braid trains on text, and a message's content has the part {:.100}", part.dump());
    for (const char* flag : {"train", "weight"}) {
      if (part.contains(flag) && !part[flag].is_null())
        refuse(
            "a part of a message's content has '{}'; braid scores whole messages, or give input_ids and "
            "labels",
            flag);
    }
    text += part[field].get<std::string>();
  }
  return text;
}

OrderedJson without_nulls(const OrderedJson& object) {
  OrderedJson kept = OrderedJson::object();
  for (const auto& item : object.items()) {
    if (!item.value().is_null()) kept[item.key()] = item.value();
  }
  return kept;
}

// A list of objects. One object stands for a list of one, and each object may be JSON in a string.
OrderedJson objects_in(const OrderedJson& value, const std::string& name) {
  OrderedJson list = unwrapped(value, name);
  if (list.is_null()) return OrderedJson::array();
  if (!list.is_array()) list = OrderedJson::array({list});
  for (OrderedJson& item : list) {
    item = unwrapped(item, name);
    if (!item.is_object()) refuse("'{}' must be a list of JSON objects, and has {:.80}", name, item.dump());
    item = without_nulls(item);
  }
  return list;
}

// Removes the fields that say whether to score the message, and returns what they say.
std::optional<bool> take_score_flag(OrderedJson& message) {
  std::optional<bool> is_scored;
  for (const char* name : {"weight", "loss", "train", "training", "loss_mask"}) {
    if (!message.contains(name)) continue;
    const OrderedJson& flag = message[name];
    const std::string text = lowercase(flag.is_string() ? flag.get<std::string>() : flag.dump());
    const std::optional<double> weight = text == "true" ? 1 : text == "false" ? 0 : parse_number(text);
    if (weight != 0 && weight != 1)
      refuse("a message has {} = {:.40}; braid scores a message or does not, so give 1 or 0", name,
             flag.dump());
    is_scored = is_scored.value_or(true) && weight == 1;
    message.erase(name);
  }
  return is_scored;
}

// Keeps the order of the fields, which a template that prints a whole message shows.
OrderedJson standard_message(const OrderedJson& given) {
  if (!given.is_object())
    refuse(R"(each message needs a "role" and a "content" that are text, and one is {:.200})", given.dump());
  OrderedJson message = OrderedJson::object();
  for (const auto& item : given.items()) {
    const std::string& key = item.key();
    const bool is_role = key == "from" && given.value("role", OrderedJson()).is_null();
    const bool is_content = key == "value" && given.value("content", OrderedJson()).is_null();
    if (!item.value().is_null()) message[is_role ? "role" : is_content ? "content" : key] = item.value();
  }
  if (message.contains("function_call") && !message.contains("tool_calls")) {  // OpenAI's older form
    message["tool_calls"] = {{"type", "function"},
                             {"function", unwrapped(message["function_call"], "function_call")}};
    message.erase("function_call");
  }
  if (message.contains("tool_calls")) message["tool_calls"] = objects_in(message["tool_calls"], "tool_calls");
  if (message.contains("tool_calls") && message["tool_calls"].empty()) message.erase("tool_calls");
  const bool may_lack_content =
      message.contains("tool_calls") || message.contains("reasoning_content") || message.contains("thinking");
  if (!message.value("role", OrderedJson()).is_string() || !(message.contains("content") || may_lack_content))
    refuse(R"(each message needs a "role" and a "content" that are text, and one is {:.200})", given.dump());
  message["role"] = role_of(message["role"]);
  message["content"] = content_of(message.value("content", OrderedJson("")));
  if (message["role"] != "function_call") return message;
  OrderedJson calls = objects_in(message["content"], "function_call");
  for (OrderedJson& call : calls) call = {{"type", "function"}, {"function", call}};
  message.update({{"role", "assistant"}, {"content", ""}, {"tool_calls", calls}});
  return message;
}

}  // namespace

bool holds_messages(const OrderedJson& field) {
  if (!field.is_string()) return field.is_array();
  const auto& text = field.get_ref<const std::string&>();
  return text.starts_with("[{") && text.ends_with("}]") && text.find("\"role\"") != std::string::npos &&
         text.find("\"content\"") != std::string::npos;
}

const char* messages_field(const Fields& record) {
  for (const char* name : {"messages", "conversations"}) {
    if (record.has(name)) return name;
  }
  return holds_messages(record.peek("conversation")) ? "conversation" : nullptr;
}

Conversation start_conversation(Fields& record) {
  Conversation conversation;
  for (const auto& [name, list] :
       {std::pair{"tools", &conversation.tools}, {"documents", &conversation.documents}}) {
    if (OrderedJson given = objects_in(record.structure(name), name); !given.empty())
      *list = std::move(given);
  }
  if (const OrderedJson options = record.structure("chat_template_kwargs"); !options.is_null()) {
    if (!options.is_object())
      refuse("'chat_template_kwargs' must be a JSON object, and is {:.80}", options.dump());
    conversation.options = without_nulls(options);
  }
  if (const std::string system = record.text_if_any("system"); !system.empty())
    conversation.add("system", system);
  return conversation;
}

void add_messages(Fields& record, const std::string& name, bool is_prompt, Conversation& conversation,
                  std::set<std::string>& notes) {
  OrderedJson messages = record.structure(name);
  if (messages.is_object() && (name == "chosen" || name == "rejected"))
    messages = OrderedJson::array({messages});
  if (!messages.is_array() || messages.empty() ||
      conversation.messages.size() + messages.size() > kMostMessages)
    refuse("'{}' must be a list of one or more messages, and at most {}", name, kMostMessages);
  for (const OrderedJson& given : messages) {
    OrderedJson message = standard_message(given.is_string() ? unwrapped(given, name) : given);
    const bool is_answer = message["role"] == "assistant";
    const std::optional<bool> flag = take_score_flag(message);
    if (flag == true && !is_answer)
      notes.insert(
          "a message that is not the assistant's is marked for training, and only the assistant's are "
          "scored");
    if (message["role"] == "system" && &given == &messages.front() && conversation.messages.size() == 1 &&
        conversation.messages[0]["role"] == "system") {
      if (conversation.messages[0]["content"] != message["content"])
        notes.insert(
            "the field 'system' is not used, since the messages begin with a system message of their own");
      conversation.messages.clear();
      conversation.is_scored.clear();
    }
    conversation.messages.push_back(std::move(message));
    conversation.is_scored.push_back(is_answer && !is_prompt && flag.value_or(true));
  }
}

void add_history(Fields& record, Conversation& conversation) {
  const OrderedJson history = record.structure("history");
  if (history.size() > kMostMessages / 2) refuse("'history' may have at most {} pairs", kMostMessages / 2);
  for (const OrderedJson& pair : history) {
    if (!pair.is_array() || pair.size() != 2)
      refuse("'history' must be a list of [question, answer] pairs, and has {:.80}", pair.dump());
    conversation.add("user", content_of(pair[0]));
    conversation.add("assistant", content_of(pair[1]));
  }
}

}  // namespace braid
