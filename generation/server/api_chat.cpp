// A request's messages and tools, in the form that chat templates take.
#include "generation/server/api_request.h"
#include "generation/server/parameters.h"

namespace braid::server {
namespace {

constexpr size_t kMostChatMessages = 2000, kMostTools = 512;

// Calls `read` with the Parameters of each object in a list.
void for_each_object(const OrderedJson& list, const std::string& name,
                     const std::function<void(Parameters&)>& read) {
  for (size_t i = 0; i < list.size(); ++i) {
    Parameters item(list[i], fmt::format("{}[{}]", name, i));
    read(item);
  }
}

std::string read_content(Parameters& message, bool is_required) {
  const OrderedJson* content = is_required ? &message.required("content") : message.take("content");
  if (content == nullptr) return "";
  if (content->is_string()) return content->get<std::string>();
  if (!content->is_array()) refuse_value(message.name_of("content"), *content, "text, or a list of parts");
  std::string text;
  for_each_object(*content, message.name_of("content"), [&](Parameters& part) {
    part.only("type", R"(["text"])", "braid reads only text");
    text += part.required_text("text");
    part.ignore({"cache_control"});
    part.refuse_others();
  });
  return text;
}

// Clients send back their own copies of calls, with further fields, so those are let pass.
OrderedJson read_calls(Parameters& message) {
  OrderedJson calls = OrderedJson::array();
  for_each_object(message.list("tool_calls", kMostTools), message.name_of("tool_calls"),
                  [&](Parameters& given) {
                    given.only("type", R"(["function"])", "braid's tools are functions");
                    Parameters function(given.required("function"), given.name_of("function"));
                    const OrderedJson& arguments = function.required("arguments");
                    if (!arguments.is_string() && !arguments.is_object())
                      refuse_value(function.name_of("arguments"), arguments, "a JSON object in a string");
                    OrderedJson call = OrderedJson::object();
                    if (const auto id = given.text("id")) call["id"] = *id;
                    call["type"] = "function";
                    call["function"] = {{"name", function.required_text("name")}, {"arguments", arguments}};
                    calls.push_back(std::move(call));
                  });
  return calls;
}

void add_message(Parameters& given, Conversation& conversation) {
  const std::string role = given.required_text("role");
  given.only("role", R"(["system", "developer", "user", "assistant", "tool"])",
             "the roles are system, developer, user, assistant and tool");
  conversation.add(role == "developer" ? "system" : role, read_content(given, role != "assistant"));
  OrderedJson& message = conversation.messages.back();
  for (const char* key : {"name", "tool_call_id"}) {
    if (const auto text = given.text(key)) message[key] = *text;
  }
  if (role == "assistant") {
    for (const char* key : {"reasoning", "reasoning_content"}) {
      if (const auto text = given.text(key); text && !text->empty()) message["reasoning_content"] = *text;
    }
    if (OrderedJson calls = read_calls(given); !calls.empty()) message["tool_calls"] = std::move(calls);
    given.ignore({"annotations", "parsed", "provider_specific_fields"});
  }
  given.ignore({"cache_control"});
  given.refuse_others();
}

void add_tool(Parameters& given, OfferedTools& tools) {
  given.only("type", R"(["function"])", "braid's tools are functions");
  Parameters function(given.required("function"), given.name_of("function"));
  const std::string name = function.required_text("name");
  if (name.empty() || !tools.emplace(name, function.object("parameters")).second)
    refuse_parameter(function.name_of("name"), "must not be empty, nor that of an earlier tool");
  function.only("strict", "[false]", "braid cannot hold a call to its schema");
}

}  // namespace

ApiChat read_chat(Parameters& request) {
  ApiChat chat;
  Conversation& conversation = chat.conversation;
  for_each_object(request.list("messages", kMostChatMessages), "messages",
                  [&](Parameters& message) { add_message(message, conversation); });
  if (conversation.messages.empty()) refuse_parameter("messages", "must have one or more messages");

  const OrderedJson& tools = request.list("tools", kMostTools);
  for_each_object(tools, "tools", [&](Parameters& tool) { add_tool(tool, chat.tools); });
  request.only("tool_choice", R"(["auto", "none"])", "braid cannot force a call; it takes auto and none");
  if (request.text("tool_choice") == "none") chat.tools.clear();
  if (!chat.tools.empty()) conversation.tools = tools;
  chat.allows_several_calls = request.flag("parallel_tool_calls").value_or(true);

  conversation.options = request.object("chat_template_kwargs");
  for (const char* key : {"messages", "tools", "add_generation_prompt"}) {
    if (conversation.options.contains(key))
      refuse_parameter("chat_template_kwargs", "must not set '{}'", key);
  }
  chat.reasoning_effort = request.text("reasoning_effort");
  request.only("reasoning_effort", R"(["low", "medium", "high"])", "the efforts are low, medium and high");
  request.only("add_generation_prompt", "[true]", "braid always begins a new turn of the assistant");
  request.only("continue_final_message", "[false]", "braid always begins a new turn of the assistant");
  request.only("functions", "[[]]", "use 'tools'");
  return chat;
}

}  // namespace braid::server
