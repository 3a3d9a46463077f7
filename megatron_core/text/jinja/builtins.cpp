#include "megatron_core/text/jinja/builtins.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <utility>

#include "megatron_core/support/error.h"
#include "megatron_core/support/text.h"
#include "megatron_core/support/unicode.h"

namespace braid::jinja {
namespace {

Value strip(const Value& value, const Value& characters, bool left, bool right) {
  const std::string whole = to_text(value);
  const auto strips = [&](Character character) {
    if (character.size == 0) return false;
    if (characters && !characters->is_null())
      return text_of(characters).find(to_utf8(character.code)) != std::string::npos;
    return is_white_space(character.code) ||
           (character.code >= 0x1c && character.code <= 0x1f);  // as Python does
  };
  std::string_view text = whole;
  while (left && strips(first_character(text))) text.remove_prefix(first_character(text).size);
  while (right && strips(last_character(text))) text.remove_suffix(last_character(text).size);
  return make(text);
}

Value split_text(std::string_view text, const std::string& separator, int64_t most_cuts) {
  if (separator.empty()) refuse("it splits text at an empty separator");
  Data parts = Data::array();
  for (size_t at = text.find(separator);
       at != std::string_view::npos && std::ssize(parts) != most_cuts && std::ssize(parts) <= kMostItems;
       at = text.find(separator)) {
    parts.push_back(text.substr(0, at));
    text.remove_prefix(at + separator.size());
  }
  parts.push_back(text);
  return make(std::move(parts));
}

// Templates change the case only of role names, so ASCII will do.
Value change_case(const std::string& name, std::string text, bool is_filter) {
  bool starts_word = true;
  for (char& letter : text) {
    if ((letter & 0x80) != 0) refuse("braid's '{}' takes only ASCII text", name);
    const bool upper = name == "upper" || (name != "lower" && starts_word);
    const bool parts_words = is_filter ? std::isspace(letter) != 0 ||
                                             std::string_view("-({[<").find(letter) != std::string_view::npos
                                       : std::isalpha(letter) == 0;
    starts_word = name == "title" && parts_words;
    letter = static_cast<char>(upper ? std::toupper(letter) : std::tolower(letter));
  }
  return make(text);
}

Value replace_text(const std::string& text, const std::string& from, const std::string& to) {
  if (from.empty()) refuse("it replaces empty text");
  size_t bytes = text.size();
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + from.size()))
    bytes += to.size() - from.size();
  require_room(bytes);
  return make(replace_all(text, from, to));
}

Value join_items(const Value& value, const std::string& separator) {
  std::vector<std::string> parts;
  std::ranges::transform(items_of(value), std::back_inserter(parts), to_text);
  require_room(parts.size() * separator.size());
  return make(join(parts, separator));
}

// The builtins that are both a filter and a method. Returns undefined if `name` is no such builtin.
Value filter_or_method(const std::string& name, const Value& value, const Arguments& arguments,
                       bool is_filter) {
  if (name == "upper" || name == "lower" || name == "capitalize" || name == "title")
    return change_case(name, to_text(value), is_filter);
  if (name == "replace" && arguments.is_just(2))
    return replace_text(to_text(value), text_of(arguments.get(0)), text_of(arguments.get(1)));
  if (name != "items") return nullptr;
  std::vector<Value> pairs;
  for (const Value& key : items_of(value)) pairs.push_back(list_of({key, item_of(value, key)}));
  return list_of(pairs);
}

// The filters select, reject, selectattr and rejectattr.
Value select(const std::string& name, const Value& value, const Arguments& arguments) {
  const size_t test = name.ends_with("attr") ? 1 : 0;
  std::vector<Value> kept = items_of(value);
  std::erase_if(kept, [&](const Value& item) {
    const Value subject = test == 1 ? item_of(item, arguments.get(0)) : item;
    const bool passes = arguments.get(test)
                            ? apply_test(text_of(arguments.get(test)), subject, {{arguments.get(test + 1)}})
                            : is_true(subject);
    return passes == name.starts_with("reject");
  });
  return list_of(kept);
}

// SOURCE_DATE_EPOCH, the convention for repeatable builds, stands in for the clock.
Value format_now(const std::string& format) {
  const std::time_t now =
      parse_integer(environment_variable("SOURCE_DATE_EPOCH").value_or("")).value_or(std::time(nullptr));
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 256> text{};
  return make(std::string(text.data(), std::strftime(text.data(), text.size(), format.c_str(), &local)));
}

Value count_up(const Arguments& arguments) {
  const auto number_at = [&](size_t position) {
    const int64_t number = integer_of(arguments.get(position));
    if (!std::in_range<int32_t>(number)) refuse("a number is too large for 'range'");
    return number;
  };
  const bool has_start = arguments.positional.size() > 1;
  const int64_t stop = number_at(has_start ? 1 : 0);
  const int64_t step = arguments.get(2) ? number_at(2) : 1;
  if (step == 0) refuse("a range has a step of 0");
  Data numbers = Data::array();
  for (int64_t number = has_start ? number_at(0) : 0;
       (step > 0 ? number < stop : number > stop) && std::ssize(numbers) <= kMostItems; number += step) {
    numbers.push_back(number);
  }
  return make(std::move(numbers));
}

}  // namespace

Value Arguments::get(size_t position, const std::string& name) const {
  if (position < positional.size()) return positional[position];
  const auto found = named.find(name);
  return found == named.end() ? nullptr : found->second;
}

Value apply_filter(const std::string& name, const Value& value, const Arguments& arguments) {
  if (name == "trim") return strip(value, arguments.get(0), true, true);
  if (name == "length" || name == "count") return make(length_of(value));
  if (name == "list") return list_of(items_of(value));
  if (name == "first" || name == "last")
    return item_of(value && value->is_object() ? list_of(items_of(value)) : value,
                   make(name == "first" ? 0 : -1));
  if (name == "string" || name == "safe") return make(to_text(value));
  if (name == "default")
    return !value || (is_true(arguments.get(1, "boolean")) && !is_true(value)) ? arguments.get(0) : value;
  if (name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr")
    return select(name, value, arguments);
  if (name == "join" && (arguments.is_just(0) || arguments.is_just(1)))
    return join_items(value, to_text(arguments.get(0)));
  if (name == "tojson" && !is_true(arguments.get(0, "ensure_ascii")) && !arguments.get(2, "separators") &&
      !arguments.get(3, "sort_keys")) {
    const Value indent = arguments.get(1, "indent");
    return make(to_json(defined(value),
                        indent ? static_cast<int>(std::clamp<int64_t>(integer_of(indent), 0, 64)) : -1));
  }
  if (Value result = filter_or_method(name, value, arguments, true)) return result;
  refuse("braid does not have the filter '{}' in this form", name);
}

bool apply_test(const std::string& name, const Value& value, const Arguments& arguments) {
  if (name == "defined" || name == "undefined") return (value != nullptr) == (name == "defined");
  if (name == "equalto" || name == "eq" || name == "==") return equal(value, arguments.get(0));
  if (name == "in") return contains(arguments.get(0), value);
  if (name == "iterable" || name == "sequence") return !value || value->is_structured() || value->is_string();
  if (name == "true" || name == "false") return equal(value, make(name == "true"));
  if (name == "odd" || name == "even") return (integer_of(value) % 2 == 0) == (name == "even");
  const std::map<std::string, std::string> kinds{{"none", "null"},
                                                 {"string", "string"},
                                                 {"mapping", "object"},
                                                 {"boolean", "boolean"},
                                                 {"number", "number"}};
  if (!kinds.contains(name)) refuse("braid does not have the test '{}'", name);
  return value && value->type_name() == kinds.at(name);
}

Value call_method(const std::string& name, const Value& value, const Arguments& arguments) {
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    return strip(make(text_of(value)), arguments.get(0), name != "rstrip", name != "lstrip");
  }
  if (name == "startswith" && arguments.is_just(1))
    return make(text_of(value).starts_with(text_of(arguments.get(0))));
  if (name == "endswith" && arguments.is_just(1))
    return make(text_of(value).ends_with(text_of(arguments.get(0))));
  if (name == "split" && arguments.get(0)) {
    const Value most = arguments.get(1, "maxsplit");
    return split_text(text_of(value), text_of(arguments.get(0)), most ? integer_of(most) : -1);
  }
  if (name == "keys") return list_of(items_of(value));
  if (name == "get") {
    const Value found = item_of(value, arguments.get(0));
    return found ? found : arguments.get(1) ? arguments.get(1) : make(nullptr);
  }
  if (Value result = filter_or_method(name, value, arguments, false)) return result;
  refuse("braid does not have the method '{}' in this form", name);
}

Value call_function(const std::string& name, const Arguments& arguments) {
  if (name == "raise_exception") refuse("it rejects the conversation: {}", to_text(arguments.get(0)));
  if (name == "strftime_now") return format_now(text_of(arguments.get(0)));
  if (name == "range") return count_up(arguments);
  if (name != "namespace" || !arguments.positional.empty())
    refuse("braid does not have the function '{}' in this form", name);
  Data fields = Data::object();
  for (const auto& [field, value] : arguments.named) fields[field] = defined(value);
  return make(std::move(fields));
}

bool is_function(const std::string& name) {
  return name == "raise_exception" || name == "strftime_now" || name == "range" || name == "namespace";
}

}  // namespace braid::jinja
