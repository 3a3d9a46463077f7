#include "megatron_core/config/overrides.h"

#include <algorithm>
#include <optional>

#include "megatron_core/support/error.h"
#include "megatron_core/support/text.h"

namespace braid::config {
namespace {

// Parses an override's value. A method returns nothing if the text is not of the form that the method parses.
class ValueParser {
 public:
  ValueParser(std::string_view text, std::string origin) : rest_(text), origin_(std::move(origin)) {}

  std::optional<Value> whole() {
    auto value = any("", 0);
    return trim(rest_).empty() ? value : std::nullopt;
  }

 private:
  bool skip(char wanted) {
    rest_ = trim(rest_);
    if (!rest_.starts_with(wanted)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  std::optional<Value> any(std::string_view stops, int depth) {
    if (depth > kMostDepth) refuse("{}: the value nests more than {} levels deep", origin_, kMostDepth);
    if (skip('[')) return collection(Value::Kind::List, ']', depth);
    if (skip('{')) return collection(Value::Kind::Map, '}', depth);
    if (skip('"')) return quoted('"');
    if (skip('\'')) return quoted('\'');
    const std::string text = bare(stops);
    return lowercase(text) == "null" ? Value{.origin = origin_} : Value::scalar(text, origin_);
  }

  std::optional<Value> collection(Value::Kind kind, char closer, int depth) {
    Value value{.kind = kind, .origin = origin_};
    while (!skip(closer)) {
      const std::string key = kind == Value::Kind::Map ? map_key() : "";
      if (rest_.empty() || (kind == Value::Kind::Map && !skip(':'))) return std::nullopt;
      auto item = any(std::string{',', closer}, depth + 1);
      if (!item || !(skip(',') || rest_.starts_with(closer))) return std::nullopt;
      if (!key.empty() && value.child(key) != nullptr) refuse("{}: the key '{}' is set twice", origin_, key);
      if (key.size() > kLongestKey || (!key.empty() && value.items.size() == kMostKeys))
        refuse("{}: a map may have {} keys, of up to {} bytes each", origin_, kMostKeys, kLongestKey);
      item->key = key;
      value.items.push_back(std::move(*item));
    }
    return value;
  }

  // A map's key may be quoted, as in JSON.
  std::string map_key() { return skip('"') ? quoted('"').value_or(Value()).text : bare(":,}"); }

  std::optional<Value> quoted(char quote) {
    std::string text;
    for (; !rest_.empty() && rest_.front() != quote; rest_.remove_prefix(1)) {
      if (rest_.starts_with(std::string{'\\', quote})) rest_.remove_prefix(1);
      text += rest_.front();
    }
    return skip(quote) ? std::optional(Value::scalar(text, origin_)) : std::nullopt;
  }

  // Takes unquoted text up to the first of `stops` outside braces, so that an interpolation stays whole.
  std::string bare(std::string_view stops) {
    size_t length = 0;
    for (int braces = 0; length < rest_.size(); ++length) {
      const char letter = rest_[length];
      if (braces == 0 && stops.find(letter) != std::string_view::npos) break;
      if (letter == '{') ++braces;
      if (letter == '}' && braces > 0) --braces;
    }
    const std::string_view text = trim(rest_.substr(0, length));
    rest_.remove_prefix(length);
    return std::string(text);
  }

  std::string_view rest_;
  std::string origin_;
};

// A value that only begins like a list or a map is text: a glob such as {a,b}/*.txt, or a template.
Value parse_value(std::string_view text, const std::string& origin) {
  if (auto value = ValueParser(text, origin).whole()) return *value;
  if (text.starts_with('[') && text.find(']') == std::string_view::npos) {
    refuse("{}: the list has no closing ']'; quote the whole argument if it has spaces", origin);
  }
  return Value::scalar(std::string(text), origin);
}

void merge(Value& target, Value source) {
  if (target.kind == Value::Kind::Map && source.kind == Value::Kind::Map) {
    for (const Value& item : source.items) merge(target.entry(item.key), item);
  } else {
    source.key = target.key;
    target = std::move(source);
  }
}

// The value at `names`, with any maps on the way to it created.
Value& reach(Value& root, const std::vector<std::string>& names, const std::string& origin) {
  Value* value = &root;
  for (const std::string& name : names) {
    if (value->text == "???") *value = {.key = value->key, .origin = origin};
    const bool is_new = value->child(name) == nullptr;
    if (is_new && (value->kind == Value::Kind::Scalar || value->kind == Value::Kind::List)) {
      refuse("{}: '{}' is {}, which has no '{}'", origin, value->key, value->describe(), name);
    }
    value = &value->entry(name);
    if (is_new) value->origin = origin;
  }
  return *value;
}

}  // namespace

void apply_override(Value& root, std::string_view override_text) {
  const std::string origin = fmt::format("override '{}'", shortened(override_text, kLongestKey));
  const size_t equals = override_text.find('=');
  const size_t start = std::min(override_text.find_first_not_of("+~"), override_text.size());
  const std::string_view prefix = override_text.substr(0, start);
  const std::string_view path = override_text.substr(0, equals).substr(start);
  std::vector<std::string> names = split(path, '.');
  const bool removes = prefix == "~";
  if (std::ranges::count(names, "") > 0 || std::ssize(names) > kMostDepth || path.size() > 2 * kLongestKey ||
      !(removes || (equals != std::string_view::npos && std::string_view("++").starts_with(prefix)))) {
    refuse(
        "{}: write key=value, +key=value, ++key=value or ~key, as in model.num_layers=4; quote a value that "
        "has spaces",
        origin);
  }

  const Value* existing = root.find(path);
  if (removes) {
    if (existing == nullptr) refuse("{}: the config does not set {}", origin, path);
    names.pop_back();
    std::vector<Value>& siblings = reach(root, names, origin).items;
    siblings.erase(siblings.begin() + (existing - siblings.data()));
    return;
  }
  Value value = parse_value(override_text.substr(equals + 1), origin);
  if (prefix == "+" && existing != nullptr && value.kind != Value::Kind::Map) {
    refuse("{}: {} is set already at {}; drop the '+' to change it", origin, path, existing->origin);
  }
  merge(reach(root, names, origin), std::move(value));
}

}  // namespace braid::config
