// The text of one call, as JSON or as XML.
#include <set>

#include "generation/server/answers/forms.h"
#include "megatron_core/support/text.h"

namespace braid::server {
namespace {

// Takes `word` off the front of the text, with any blanks before it.
bool skip(std::string_view& text, std::string_view word) {
  if (!after_blanks(text).starts_with(word)) return false;
  text = after_blanks(text).substr(word.size());
  return true;
}

// Takes `NAME>` off the front of the text. Empty if the text does not begin so.
std::string take_name(std::string_view& text) {
  const size_t end = text.find_first_of("<>\n");
  if (end == std::string_view::npos || text[end] != '>') return "";
  std::string name(trim(text.substr(0, end)));
  text.remove_prefix(end + 1);
  return name;
}

// A value is not escaped, so the closing tag counts only before the next parameter or the function's end.
std::optional<std::string_view> take_value(std::string_view& text) {
  constexpr std::string_view kClose = "</parameter>";
  for (size_t end = text.find(kClose); end != std::string_view::npos; end = text.find(kClose, end + 1)) {
    const std::string_view rest = after_blanks(text.substr(end + kClose.size()));
    if (!rest.starts_with("<parameter=") && !rest.starts_with("</function>")) continue;
    std::string_view value = text.substr(0, end);
    if (value.starts_with('\n')) value.remove_prefix(1);
    if (value.ends_with('\n')) value.remove_suffix(1);
    text = rest;
    return value;
  }
  return std::nullopt;
}

void collect_types(const OrderedJson& schema, std::set<std::string>& types) {
  for (const char* key : {"type", "enum", "anyOf", "oneOf"}) {
    if (!schema.contains(key)) continue;
    for (const OrderedJson& item : schema[key]) {  // a lone value iterates as itself
      if (std::string_view(key) == "enum") {
        types.insert(item.type_name());
      } else if (item.is_string()) {
        types.insert(item == "integer" ? "number" : item.get<std::string>());
      } else {
        collect_types(item, types);
      }
    }
  }
}

// Templates write a value as Python prints it, and text without its quotes.
OrderedJson typed_value(std::string_view text, const OrderedJson& parameters, const std::string& key) {
  std::set<std::string> types;
  if (parameters.contains("properties") && parameters["properties"].contains(key))
    collect_types(parameters["properties"][key], types);
  const std::string_view word = trim(text);
  const std::optional<OrderedJson> value = json_in(word == "True"    ? "true"
                                                   : word == "False" ? "false"
                                                   : word == "None"  ? "null"
                                                                     : word);
  if (!value || value->is_string() || (types.contains("string") && !types.contains(value->type_name())))
    return std::string(text);
  return *value;
}

}  // namespace

std::optional<OrderedJson> json_in(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) return std::nullopt;  // the library would stop reading there
  try {
    return parse_ordered_json(text, "a call");
  } catch (const InputError&) {
    return std::nullopt;
  }
}

std::optional<ToolCall> json_call(std::string_view text, const OfferedTools& tools) {
  const OrderedJson call = json_in(text).value_or(OrderedJson());
  if (!call.contains("name") || !call["name"].is_string()) return std::nullopt;
  const std::string name = call["name"];
  const char* key = call.contains("arguments") ? "arguments" : "parameters";
  OrderedJson arguments = call.size() == 1 ? OrderedJson::object() : call.value(key, OrderedJson());
  if (arguments.is_string()) arguments = json_in(arguments.get<std::string>()).value_or(OrderedJson());
  if (!tools.contains(name) || !arguments.is_object()) return std::nullopt;
  return ToolCall{name, arguments.dump()};
}

std::optional<ToolCall> xml_call(std::string_view text, const OfferedTools& tools) {
  if (!skip(text, "<function=")) return std::nullopt;
  const auto tool = tools.find(take_name(text));
  if (tool == tools.end()) return std::nullopt;
  OrderedJson arguments = OrderedJson::object();
  while (skip(text, "<parameter=")) {
    const std::string key = take_name(text);
    const std::optional<std::string_view> value = take_value(text);
    if (key.empty() || !value) return std::nullopt;
    arguments[key] = typed_value(*value, tool->second, key);
  }
  if (!skip(text, "</function>") || !after_blanks(text).empty()) return std::nullopt;
  return ToolCall{tool->first, arguments.dump()};
}

}  // namespace braid::server
