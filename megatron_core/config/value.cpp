#include "megatron_core/config/value.h"

#include <algorithm>
#include <utility>

#include "megatron_core/support/lists.h"
#include "megatron_core/support/text.h"

namespace braid::config {

Value Value::scalar(std::string text, std::string origin) {
  return {.kind = Kind::Scalar, .text = std::move(text), .origin = std::move(origin)};
}

Value* Value::child(std::string_view name) { return const_cast<Value*>(std::as_const(*this).child(name)); }

const Value* Value::child(std::string_view name) const {
  if (kind == Kind::List) {
    const auto index = parse_integer(name);
    return index && *index >= 0 && *index < std::ssize(items) ? &items[*index] : nullptr;
  }
  const auto found = std::ranges::find(items, name, &Value::key);
  return found == items.end() ? nullptr : &*found;
}

const Value* Value::find(std::string_view path) const {
  const Value* value = this;
  for (const std::string& name : split(path, '.')) {
    if (value != nullptr) value = value->child(name);
  }
  return value;
}

Value& Value::entry(std::string_view name) {
  if (Value* existing = child(name)) return *existing;
  kind = Kind::Map;
  return items.emplace_back(Value{.key = std::string(name)});
}

bool Value::is_auto() const { return lowercase(trim(text)) == "auto"; }

std::string Value::describe() const {
  if (kind == Kind::Null) return "null";
  if (kind == Kind::Scalar) return text;
  if (kind == Kind::List) return "[" + join(transformed(items, &Value::describe), ", ") + "]";
  const auto entry = [](const Value& item) { return item.key + ": " + item.describe(); };
  return "{" + join(transformed(items, entry), ", ") + "}";
}

std::string Value::describe_at(std::string_view path) const {
  const Value* value = find(path);
  return value != nullptr ? value->describe() : "";
}

std::string join_path(std::string_view parent, std::string_view name) {
  return parent.empty() ? std::string(name) : std::string(parent) + "." + std::string(name);
}

std::string parent_of(const std::string& path) {
  const size_t dot = path.rfind('.');
  return dot == std::string::npos ? "" : path.substr(0, dot);
}

}  // namespace braid::config
