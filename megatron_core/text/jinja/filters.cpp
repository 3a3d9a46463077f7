// Jinja's filters.
#include <algorithm>
#include <cmath>

#include "megatron_core/support/error.h"
#include "megatron_core/support/text.h"
#include "megatron_core/support/unicode.h"
#include "megatron_core/text/jinja/builtins.h"
#include "megatron_core/text/jinja/operators.h"
#include "megatron_core/text/jinja/printing.h"

namespace braid::jinja {
namespace {

struct Call {
  const std::string& name;
  const Value& value;
  const Arguments& arguments;
  Rendering& rendering;

  Value get(size_t position, std::string_view argument = "") const {
    return arguments.get(position, argument);
  }
  void allow(std::initializer_list<std::string_view> names) const { arguments.allow(name, names); }
  // The arguments from `position` on, for the filter or test that this filter applies to each item.
  Arguments rest(size_t position) const {
    const auto first = arguments.positional.begin() +
                       static_cast<ptrdiff_t>(std::min(position, arguments.positional.size()));
    return {{first, arguments.positional.end()}, arguments.named};
  }
};

// Follows an attribute such as "function.name" into an item. Without a path, the result is the item.
Value follow(Value item, const Value& path) {
  if (path.as_text() == nullptr) return path.is_given() ? item_of(item, path) : item;
  for (const std::string& name : split(path.chars(), '.'))
    item = item_of(item, parse_integer(name) ? Value(parse_integer(name).value_or(0)) : Value(name));
  return item;
}

// What sort, unique, min and max compare items by.
auto key_of(const Value& is_case_sensitive, const Value& path) {
  return [=](const Value& item) {
    const Value key = follow(item, path);
    return key.as_text() != nullptr && !is_case_sensitive.is_true() ? call_method("lower", key, {}) : key;
  };
}

Value sorted(std::vector<Value> items, const Value& reverse, const Value& is_case_sensitive,
             const Value& path) {
  const auto comes_first = [&](const Value& a, const Value& b) {
    return reverse.is_true() ? is_less(b, a) : is_less(a, b);
  };
  std::ranges::stable_sort(items, comes_first, key_of(is_case_sensitive, path));
  return items;
}

Value sort_list(const Call& call) {
  return sorted(items_of(call.value), call.get(0, "reverse"), call.get(1, "case_sensitive"),
                call.get(2, "attribute"));
}

Value sort_map(const Call& call) {
  return sorted(items_of(call_method("items", call.value, {})), call.get(2, "reverse"),
                call.get(0, "case_sensitive"), int64_t{equal(call.get(1, "by"), "value") ? 1 : 0});
}

Value extreme(const Call& call) {
  const Value items = sorted(items_of(call.value), call.name == "max", call.get(0, "case_sensitive"),
                             call.get(1, "attribute"));
  return item_of(items, int64_t{0});
}

Value without_repeats(const Call& call) {
  const auto key = key_of(call.get(0, "case_sensitive"), call.get(1, "attribute"));
  std::vector<Value> kept, keys;
  for (const Value& item : items_of(call.value)) {
    call.rendering.count_step();
    const Value own = key(item);
    if (std::ranges::any_of(keys, [&](const Value& other) { return equal(own, other); })) continue;
    keys.push_back(own);
    kept.push_back(item);
  }
  return {std::move(kept), Sequence::Generator};
}

// Jinja's select and map take none, like any other false value, as an empty list.
std::vector<Value> items_if_any(const Value& value) {
  return value.is_true() ? items_of(value) : std::vector<Value>();
}

// select, reject, selectattr and rejectattr.
Value selected(const Call& call) {
  const size_t test = call.name.ends_with("attr") ? 1 : 0;
  const Arguments rest = call.rest(test + 1);
  std::vector<Value> kept = items_if_any(call.value);
  std::erase_if(kept, [&](const Value& item) {
    call.rendering.count_step();
    const Value subject = test == 1 ? follow(item, call.get(0)) : item;
    const bool passes =
        call.get(test).is_defined() ? apply_test(call.get(test).chars(), subject, rest) : subject.is_true();
    return passes == call.name.starts_with("reject");
  });
  return {std::move(kept), Sequence::Generator};
}

Value mapped(const Call& call) {
  const Arguments rest = call.rest(1);
  std::vector<Value> items = items_if_any(call.value);
  Extent extent;
  for (Value& item : items) {
    call.rendering.count_step();
    item = call.arguments.positional.empty() ? follow(item, call.get(0, "attribute"))
                                             : apply_filter(call.get(0).chars(), item, rest, call.rendering);
    if (!item.is_defined() && call.arguments.positional.empty()) item = call.get(0, "default");
    extent.include(item);
  }
  return {std::move(items), Sequence::Generator};
}

Value joined_items(const Call& call) {
  call.allow({"d", "attribute"});
  std::vector<Value> items = items_of(call.value);
  for (Value& item : items) item = to_text(follow(item, call.get(1, "attribute")));
  return call_method("join", to_text(call.get(0, "d")), {std::vector<Value>(1, items)});
}

Value summed(const Call& call) {
  Value total = call.get(1, "start").is_defined() ? call.get(1, "start") : int64_t{0};
  for (const Value& item : items_of(call.value)) {
    call.rendering.count_step();
    total = calculate("+", total, follow(item, call.get(0, "attribute")));
  }
  return total;
}

// An indent is given as text, or as a number of spaces.
std::string indent_of(const Value& width) {
  return width.as_text() != nullptr ? width.chars() : calculate("*", " ", width).chars();
}

Value indented(const Call& call) {
  const std::string indent = indent_of(call.get(0, "width").is_defined() ? call.get(0, "width") : int64_t{4});
  const std::vector<Value> lines =
      items_of(call_method("splitlines", calculate("~", call.value.text(), "\n"), {}));
  Text result;
  for (const Value& line : lines) {
    const bool is_first = &line == lines.data();
    if (!is_first) result.append("\n");
    if (is_first ? call.get(1, "first").is_true() : line.is_true() || call.get(2, "blank").is_true())
      result.append(indent);
    result.append(line.text());
  }
  return result;
}

Value as_json(const Call& call) {
  call.allow({"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonStyle style{.ascii_only = call.get(0, "ensure_ascii").is_true(),
                  .sorts_keys = call.get(3, "sort_keys").is_true()};
  if (const Value indent = call.get(1, "indent"); indent.is_given()) {
    style.indent = indent_of(indent);
    style.between_items = ",";
  }
  if (const Value separators = call.get(2, "separators"); separators.is_given()) {
    style.between_items = item_of(separators, int64_t{0}).chars();
    style.after_key = item_of(separators, int64_t{1}).chars();
  }
  return to_json(call.value, style);
}

// int and float, which give their default for what is not a number.
Value as_number(const Call& call) {
  call.allow({"default"});
  const bool is_whole = call.name == "int";
  if (is_whole && call.value.is_integer()) return call.value.integer();
  if (!call.value.is_defined()) call.value.refuse_as("a number");
  const auto number = call.value.is_number()            ? std::optional(call.value.number())
                      : call.value.as_text() != nullptr ? parse_number(trim(call.value.chars()))
                                                        : std::nullopt;
  if (!number && call.get(0, "default").is_defined()) return call.get(0, "default");
  if (!is_whole) return number.value_or(0.0);
  if (!(std::abs(number.value_or(0)) < 0x1p53)) refuse("a number is too large");
  return static_cast<int64_t>(number.value_or(0));
}

Value rounded(const Call& call) {
  call.allow({"precision"});
  const Value digits = call.get(0, "precision");
  const int64_t precision = digits.is_defined() ? digits.integer() : 0;
  if (precision < 0 || precision > 100) refuse("braid does not have 'round' in this form");
  if (call.value.is_integer()) return call.value;
  return parse_number(fmt::format("{:.{}f}", call.value.number(), precision)).value_or(call.value.number());
}

// Unlike Python's method, the filter starts a word only after a space, a hyphen or an opening bracket.
Value titled(const Call& call) {
  bool starts_word = true;
  return to_text(call.value).changed([&](char32_t code) {
    const bool parts_words =
        is_white_space(code) || std::u32string_view(U"-({[<").find(code) != std::string::npos;
    return to_utf8(std::exchange(starts_word, parts_words) ? to_upper(code) : to_lower(code));
  });
}

Value as_method(const Call& call) {
  Arguments given{.positional = call.arguments.positional};
  if (!call.arguments.named.empty()) refuse("braid does not have '{}' in this form", call.name);
  for (size_t i = 0; call.name == "replace" && i < std::min<size_t>(2, given.positional.size()); ++i)
    given.positional[i] = to_text(given.positional[i]);
  return call_method(call.name == "trim" ? "strip" : call.name, to_text(call.value), given);
}

Value or_default(const Call& call) {
  if (call.value.is_defined() && (call.value.is_true() || !call.get(1, "boolean").is_true()))
    return call.value;
  return call.arguments.positional.empty() && !call.arguments.named.contains("default_value")
             ? ""
             : call.get(0, "default_value");
}

Value end_item(const Call& call) {
  return item_of(items_of(call.value), int64_t{call.name == "first" ? 0 : -1});
}
Value counted(const Call& call) { return length_of(call.value); }
Value escaped(const Call& call) { return escape_html(to_text(call.value)); }

Value as_markup(const Call& call) {
  Text text = to_text(call.value);
  text.is_markup = true;
  return text;
}

Value entries(const Call& call) {
  if (!call.value.is_defined()) return std::vector<Value>();
  return call_method("items", call.value, {});
}

}  // namespace

Value apply_filter(const std::string& name, const Value& value, const Arguments& arguments,
                   Rendering& rendering) {
  static const std::map<std::string_view, Value (*)(const Call&)> kFilters{
      {"abs",
       [](const Call& call) {
         return call.value.number() < 0 ? calculate("-", int64_t{0}, call.value) : call.value;
       }},
      {"capitalize", as_method},
      {"count", counted},
      {"d", or_default},
      {"default", or_default},
      {"dictsort", sort_map},
      {"e", escaped},
      {"escape", escaped},
      {"first", end_item},
      {"float", as_number},
      {"format",
       [](const Call& call) {
         return calculate("%", to_text(call.value), {call.arguments.positional, Sequence::Tuple});
       }},
      {"indent", indented},
      {"int", as_number},
      {"items", entries},
      {"join", joined_items},
      {"last", end_item},
      {"length", counted},
      {"list", [](const Call& call) { return Value(items_of(call.value)); }},
      {"lower", as_method},
      {"map", mapped},
      {"max", extreme},
      {"min", extreme},
      {"reject", selected},
      {"rejectattr", selected},
      {"replace", as_method},
      {"reverse", [](const Call& call) { return slice_of(call.value, {}, {}, int64_t{-1}); }},
      {"round", rounded},
      {"safe", as_markup},
      {"select", selected},
      {"selectattr", selected},
      {"sort", sort_list},
      {"string", [](const Call& call) { return Value(to_text(call.value)); }},
      {"sum", summed},
      {"title", titled},
      {"tojson", as_json},
      {"trim", as_method},
      {"unique", without_repeats},
      {"upper", as_method}};
  const auto filter = kFilters.find(name);
  if (filter == kFilters.end()) refuse("braid does not have the filter '{}'", name);
  return filter->second({name, value, arguments, rendering});
}

}  // namespace braid::jinja
