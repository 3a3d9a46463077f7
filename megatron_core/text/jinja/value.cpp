#include "megatron_core/text/jinja/value.h"

#include <algorithm>

#include "megatron_core/support/error.h"
#include "megatron_core/support/text.h"
#include "megatron_core/support/unicode.h"

namespace braid::jinja {
namespace {

// Lists and maps on one line, as Python writes them. `leaf` writes everything else.
std::string on_one_line(const Data& data, std::string (*leaf)(const Data&)) {
  if (!data.is_structured()) return leaf(data);
  std::vector<std::string> parts;
  for (const auto& item : data.items()) {
    parts.push_back((data.is_object() ? leaf(item.key()) + ": " : "") + on_one_line(item.value(), leaf));
  }
  return data.is_object() ? "{" + join(parts, ", ") + "}" : "[" + join(parts, ", ") + "]";
}

std::string python_repr(const Data& data) {
  if (data.is_null()) return "None";
  if (data.is_boolean()) return data == true ? "True" : "False";
  if (!data.is_string()) return data.dump();
  const std::string quoted = data.dump();
  const std::string inner = replace_all(quoted.substr(1, quoted.size() - 2), "\\\"", "\"");
  const bool has_single = inner.find('\'') != std::string::npos;
  return has_single && inner.find('"') == std::string::npos ? '"' + inner + '"'
                                                            : "'" + replace_all(inner, "'", "\\'") + "'";
}

Value arithmetic(std::string_view symbol, int64_t a, int64_t b) {
  constexpr int64_t kLimit = int64_t{1} << 31;
  if (a < -kLimit || a > kLimit || b < -kLimit || b > kLimit)
    refuse("a number is too large for '{}'", symbol);
  if (symbol == "+") return make(a + b);
  if (symbol == "-") return make(a - b);
  if (symbol == "*") return make(a * b);
  if (b == 0) refuse("it divides by zero");
  if (symbol == "/") return make(static_cast<double>(a) / static_cast<double>(b));
  const int64_t remainder = (a % b + b) % b;
  return make(symbol == "%" ? remainder : (a - remainder) / b);
}

size_t weigh(const Data& data, int depth) {
  constexpr int kMostDepth = 200;  // copying and printing a value recurse
  if (data.is_string()) return sizeof(Data) + data.get_ref<const std::string&>().size();
  if (!data.is_structured()) return sizeof(Data);
  if (depth > kMostDepth || std::ssize(data) > kMostItems)
    refuse("it builds a value that is too large: over {} levels, or {} items", kMostDepth, kMostItems);
  size_t bytes = sizeof(Data);
  for (auto item = data.begin(); item != data.end(); ++item)
    bytes += (data.is_object() ? item.key().size() : 0) + weigh(*item, depth + 1);
  return bytes;
}

}  // namespace

void require_room(size_t bytes) {
  if (bytes > kLongestText) refuse("it builds a value that is too large: over {} MB", kLongestText >> 20);
}

Value make(Data data) {
  require_room(weigh(data, 0));
  return std::make_shared<const Data>(std::move(data));
}

const Data& defined(const Value& value) {
  if (!value) refuse("it uses a value that is not defined");
  return *value;
}

const std::string& text_of(const Value& value) {
  if (!defined(value).is_string()) refuse("it expects text, and got a JSON {}", value->type_name());
  return value->get_ref<const std::string&>();
}

int64_t integer_of(const Value& value) {
  if (!defined(value).is_number_integer())
    refuse("it expects a whole number, and got a JSON {}", value->type_name());
  return value->get<int64_t>();
}

bool is_true(const Value& value) {
  if (value && value->is_string()) return !text_of(value).empty();
  return value && !value->empty() && *value != false && *value != 0;
}

bool equal(const Value& a, const Value& b) { return a && b ? *a == *b : a == b; }

bool contains(const Value& container, const Value& item) {
  if (container && container->is_string()) return text_of(container).find(text_of(item)) != std::string::npos;
  return std::ranges::any_of(items_of(container), [&](const Value& other) { return equal(other, item); });
}

Value item_of(const Value& value, const Value& key) {
  if (defined(value).is_object() && key && key->is_string()) {
    const auto found = value->find(text_of(key));
    return found == value->end() ? nullptr : Value(value, &*found);
  }
  if (!key || !key->is_number_integer() || !(value->is_array() || value->is_string())) return nullptr;
  const int64_t length = length_of(value);
  const int64_t index = integer_of(key) + (integer_of(key) < 0 ? length : 0);
  if (index < 0 || index >= length) return nullptr;
  return value->is_array() ? Value(value, &(*value)[index]) : items_of(value)[index];
}

Value slice_of(const Value& value, const Value& start, const Value& stop, const Value& step) {
  const std::vector<Value> items = items_of(value);
  const int64_t size = std::ssize(items);
  const auto is_open = [](const Value& bound) { return !bound || bound->is_null(); };
  const int64_t stride = is_open(step) ? 1 : std::clamp(integer_of(step), -size - 1, size + 1);
  if (stride == 0) refuse("a slice has a step of 0");
  const int64_t lowest = stride > 0 ? 0 : -1;
  const auto place = [&](const Value& bound, bool high) {
    if (is_open(bound)) return high ? lowest + size : lowest;
    return std::clamp(integer_of(bound) + (integer_of(bound) < 0 ? size : 0), lowest, lowest + size);
  };
  std::vector<Value> kept;
  const int64_t end = place(stop, stride > 0);
  for (int64_t at = place(start, stride < 0); stride > 0 ? at < end : at > end; at += stride)
    kept.push_back(items[at]);
  if (!defined(value).is_string()) return list_of(kept);
  std::string text;
  for (const Value& character : kept) text += text_of(character);
  return make(text);
}

std::vector<Value> items_of(const Value& value) {
  std::vector<Value> items;
  if (!value) return items;
  if (value->is_string()) {
    if (length_of(value) > 10 * kMostItems)
      refuse("it takes apart a text of over {} characters", 10 * kMostItems);
    for (std::string_view rest = text_of(value); !rest.empty();
         rest.remove_prefix(text_of(items.back()).size())) {
      items.push_back(make(rest.substr(0, std::max<size_t>(1, first_character(rest).size))));
    }
    return items;
  }
  if (!value->is_structured()) refuse("it looks inside a JSON {}", value->type_name());
  for (const auto& item : value->items())
    items.push_back(value->is_object() ? make(item.key()) : Value(value, &item.value()));
  return items;
}

int64_t length_of(const Value& value) {
  if (value && value->is_string())
    return std::ranges::count_if(text_of(value), std::not_fn(continues_character));
  return value && value->is_structured() ? std::ssize(*value) : std::ssize(items_of(value));
}

Value list_of(const std::vector<Value>& items) {
  Data list = Data::array();
  size_t bytes = 0;
  for (const Value& item : items) {
    require_room(bytes += weigh(defined(item), 0));
    list.push_back(*item);
  }
  return make(std::move(list));
}

Value apply_operator(std::string_view symbol, const Value& a, const Value& b) {
  if (symbol == "==" || symbol == "!=") return make(equal(a, b) == (symbol == "=="));
  if (symbol == "~") return make(to_text(a) + to_text(b));
  const Data& left = defined(a);
  const Data& right = defined(b);
  const bool texts = left.is_string() && right.is_string();
  if ((symbol[0] == '<' || symbol[0] == '>') && (texts || (left.is_number() && right.is_number()))) {
    return make(left == right ? symbol.ends_with('=') : (left < right) == (symbol[0] == '<'));
  }
  if (symbol == "+" && texts) return make(text_of(a) + text_of(b));
  if (symbol == "+" && left.is_array() && right.is_array()) {
    Data both = left;
    both.insert(both.end(), right.begin(), right.end());
    return make(std::move(both));
  }
  if (left.is_number_integer() && right.is_number_integer())
    return arithmetic(symbol, integer_of(a), integer_of(b));
  refuse("it applies '{}' to a JSON {} and a JSON {}", symbol, left.type_name(), right.type_name());
}

std::string to_text(const Value& value) {
  if (!value) return "";
  return value->is_string() ? text_of(value) : on_one_line(*value, python_repr);
}

std::string to_json(const Data& data, int indent) {
  return indent >= 0 ? data.dump(indent) : on_one_line(data, [](const Data& leaf) { return leaf.dump(); });
}

}  // namespace braid::jinja
