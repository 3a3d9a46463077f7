// The methods of Python's str and dict.
#include <algorithm>

#include "megatron_core/support/error.h"
#include "megatron_core/support/text.h"
#include "megatron_core/support/unicode.h"
#include "megatron_core/text/jinja/builtins.h"
#include "megatron_core/text/jinja/operators.h"
#include "megatron_core/text/jinja/printing.h"

namespace braid::jinja {
namespace {

constexpr size_t kAbsent = std::string::npos;

bool is_python_space(char32_t code) { return is_white_space(code) || (code >= 0x1c && code <= 0x1f); }
bool has_case(char32_t code) { return to_upper(code) != to_lower(code); }

Value stripped(const Text& whole, const Value& characters, bool left, bool right) {
  const auto strips = [&](Character character) {
    if (character.size == 0) return false;
    return characters.is_given() ? characters.chars().find(to_utf8(character.code)) != kAbsent
                                 : is_python_space(character.code);
  };
  std::string_view text = whole.chars;
  while (left && strips(first_character(text))) text.remove_prefix(first_character(text).size);
  const size_t begin = whole.chars.size() - text.size();
  while (right && strips(last_character(text))) text.remove_suffix(last_character(text).size);
  return whole.part(begin, begin + text.size());
}

// The parts of the text between runs of white space.
std::vector<Value> words_of(const Text& text, int64_t most_cuts) {
  std::vector<Value> words;
  size_t at = 0;
  const auto skip_while = [&](bool is_space) {
    for (Character next; (next = first_character(std::string_view(text.chars).substr(at))).size > 0;
         at += next.size) {
      if (is_python_space(next.code) != is_space) return true;
    }
    return false;
  };
  while (skip_while(true) && std::ssize(words) <= kMostItems) {
    const size_t begin = at;
    if (std::ssize(words) == most_cuts) at = text.chars.size();
    skip_while(false);
    words.emplace_back(text.part(begin, at));
  }
  return words;
}

std::vector<Value> parts_of(const Text& text, const std::string& separator, int64_t most_cuts,
                            bool from_right) {
  if (separator.empty()) refuse("it splits text at an empty separator");
  std::vector<Value> parts;
  size_t begin = 0, end = text.chars.size();
  while (std::ssize(parts) != most_cuts && std::ssize(parts) <= kMostItems) {
    const std::string_view rest = std::string_view(text.chars).substr(0, end);
    const size_t at = from_right ? rest.rfind(separator) : rest.find(separator, begin);
    if (at == kAbsent) break;
    parts.emplace_back(from_right ? text.part(at + separator.size(), end) : text.part(begin, at));
    (from_right ? end : begin) = from_right ? at : at + separator.size();
  }
  parts.emplace_back(text.part(begin, end));
  if (from_right) std::ranges::reverse(parts);
  return parts;
}

Value lines_of(const Text& text) {
  constexpr std::u32string_view kLineEnds = U"\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029";
  char32_t previous = 0;
  const Text plain = text.changed([&](char32_t code) {
    if (std::exchange(previous, code) == '\r' && code == '\n') return std::string();
    return to_utf8(kLineEnds.find(code) == kAbsent ? code : '\n');
  });
  std::vector<Value> lines = parts_of(plain, "\n", -1, false);
  if (!lines.back().is_true()) lines.pop_back();
  return lines;
}

Value joined_with(const Text& separator, const std::vector<Value>& items) {
  Text result;
  for (const Value& item : items) {
    if (&item != items.data()) result.append(separator);
    result.append(item.text());
  }
  return result;
}

Value with_case(const std::string& name, const Text& text) {
  bool starts_word = true;
  return text.changed([&](char32_t code) {
    const bool upper = name == "upper" || (name != "lower" && starts_word);
    starts_word = name == "title" && !has_case(code);
    if (upper && code == U'ß') return std::string(name == "upper" ? "SS" : "Ss");
    return to_utf8(upper ? to_upper(code) : to_lower(code));
  });
}

// Python's str.format, with fields such as {}, {0} and {name}.
Value with_fields(const Text& format, const Arguments& arguments) {
  Text result;
  size_t done = 0, next = 0;
  for (size_t at = 0; (at = format.chars.find_first_of("{}", done)) != kAbsent;) {
    const bool is_doubled = format.chars[at + 1] == format.chars[at];
    result.append(format.part(done, at + (is_doubled ? 1 : 0)));
    done = at + 2;
    if (is_doubled) continue;
    const size_t close = format.chars.find('}', at + 1);
    const std::string field = format.chars.substr(at + 1, close - at - 1);
    const Value value = arguments.get(field.empty() ? next++ : parse_integer(field).value_or(-1), field);
    if (close == kAbsent || !value.is_defined()) refuse("braid does not have 'format' in this form");
    result.append(to_text(value));
    done = close + 1;
  }
  result.append(format.part(done, format.chars.size()));
  return result;
}

int64_t count_or_all(const Value& count) { return count.is_given() ? count.integer() : -1; }

Value search_text(const std::string& name, const Text& text, const Value& wanted) {
  const std::string& chars = text.chars;
  if (name == "startswith" || name == "endswith") {
    return std::ranges::any_of(wanted.as_list() != nullptr ? items_of(wanted) : std::vector<Value>(1, wanted),
                               [&](const Value& end) {
                                 return name == "startswith" ? chars.starts_with(end.chars())
                                                             : chars.ends_with(end.chars());
                               });
  }
  const size_t size = wanted.chars().size();
  if (name == "removeprefix") return text.part(chars.starts_with(wanted.chars()) ? size : 0, chars.size());
  if (name == "removesuffix")
    return text.part(0, chars.size() - (chars.ends_with(wanted.chars()) ? size : 0));
  if (name == "count") return int64_t{std::ssize(parts_of(text, wanted.chars(), -1, false)) - 1};
  const size_t at = name == "find" ? chars.find(wanted.chars()) : chars.rfind(wanted.chars());
  return at == kAbsent ? -1 : length_of(chars.substr(0, at));
}

Value method_of_text(const std::string& name, const Text& text, const Arguments& arguments) {
  const auto is_one_of = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, name) > 0;
  };
  if (is_one_of({"strip", "lstrip", "rstrip"}))
    return stripped(text, arguments.get(0), name != "rstrip", name != "lstrip");
  if (is_one_of({"upper", "lower", "capitalize", "title"})) return with_case(name, text);
  if (is_one_of({"startswith", "endswith", "removeprefix", "removesuffix", "count", "find", "rfind"})) {
    arguments.allow(name, {""});
    return search_text(name, text, arguments.get(0));
  }
  if (name == "split" || name == "rsplit") {
    const Value separator = arguments.get(0, "sep");
    const int64_t most_cuts = count_or_all(arguments.get(1, "maxsplit"));
    if (!separator.is_given() && name == "split") return words_of(text, most_cuts);
    return parts_of(text, separator.chars(), most_cuts, name == "rsplit");
  }
  if (name == "replace") {
    return joined_with(arguments.get(1).text(),
                       parts_of(text, arguments.get(0).chars(), count_or_all(arguments.get(2)), false));
  }
  if (name == "join") return joined_with(text, items_of(arguments.get(0)));
  if (name == "format") return with_fields(text, arguments);
  if (!is_one_of({"splitlines", "isdigit", "isspace", "islower", "isupper"}))
    refuse("braid does not have the method '{}' of text", name);
  arguments.allow(name, {});
  if (name == "splitlines") return lines_of(text);
  if (name == "isdigit") return !text.chars.empty() && text.chars.find_first_not_of("0123456789") == kAbsent;
  if (name == "isspace") return !text.chars.empty() && !stripped(text, {}, true, true).is_true();
  return equal(text, with_case(name.substr(2), text)) &&
         !equal(with_case("upper", text), with_case("lower", text));
}

Value method_of_map(const std::string& name, const Map& map, const Arguments& arguments) {
  if (name == "get") {
    const Value* found = map.find(arguments.get(0));
    return found != nullptr ? *found : arguments.positional.size() > 1 ? arguments.get(1) : None{};
  }
  if (name != "items" && name != "keys" && name != "values")
    refuse("braid does not have the method '{}' of a map", name);
  std::vector<Value> items;
  items.reserve(map.entries.size());
  for (const auto& [key, value] : map.entries)
    items.push_back(name == "keys" ? key : name == "values" ? value : Value({key, value}, Sequence::Tuple));
  return items;
}

}  // namespace

Value call_method(const std::string& name, const Value& value, const Arguments& arguments) {
  if (const Text* text = value.as_text()) return method_of_text(name, *text, arguments);
  if (const Map* map = value.as_map()) return method_of_map(name, *map, arguments);
  const List* list = value.as_list();
  if (list == nullptr) value.refuse_as(fmt::format("something with the method '{}'", name));
  arguments.allow(name, {""});
  const auto matches = [&](const Value& item) { return equal(item, arguments.get(0)); };
  if (name == "count") return int64_t{std::ranges::count_if(list->items, matches)};
  const auto found = std::ranges::find_if(list->items, matches);
  if (name != "index") refuse("braid does not have the method '{}' of a list", name);
  if (found == list->items.end()) refuse("it asks for the index of an item that the list lacks");
  return int64_t{found - list->items.begin()};
}

}  // namespace braid::jinja
