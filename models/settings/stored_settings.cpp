#include "models/settings/stored_settings.h"

namespace braid {

using config::Value;

Json to_json(const Value& value) {
  if (value.kind == Value::Kind::Null) return nullptr;
  if (value.kind == Value::Kind::Scalar)
    return !value.is_text && Json::accept(value.text) ? Json::parse(value.text) : Json(value.text);
  Json json = value.kind == Value::Kind::Map ? Json::object() : Json::array();
  for (const Value& item : value.items)
    (json.is_object() ? json[item.key] : json.emplace_back()) = to_json(item);
  return json;
}

Value to_value(const Json& json) {
  Value value{.origin = "its settings"};
  if (json.is_null()) return value;
  if (json.is_primitive())
    return Value::scalar(json.is_string() ? json.get<std::string>() : json.dump(), value.origin);
  value.kind = json.is_object() ? Value::Kind::Map : Value::Kind::List;
  for (const auto& item : json.items()) value.items.emplace_back(to_value(item.value())).key = item.key();
  return value;
}

}  // namespace braid
