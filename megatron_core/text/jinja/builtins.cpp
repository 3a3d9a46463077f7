// Jinja's tests and global functions.
#include "megatron_core/text/jinja/builtins.h"

#include <utility>

#include "megatron_core/support/error.h"
#include "megatron_core/text/jinja/operators.h"
#include "megatron_core/text/jinja/printing.h"

namespace braid::jinja {
namespace {

Value count_up(const Arguments& arguments) {
  const auto number_at = [&](size_t position) {
    const int64_t number = arguments.get(position).integer();
    if (!std::in_range<int32_t>(number)) refuse("a number is too large for 'range'");
    return number;
  };
  const bool has_start = arguments.positional.size() > 1;
  const int64_t stop = number_at(has_start ? 1 : 0);
  const int64_t step = arguments.get(2).is_defined() ? number_at(2) : 1;
  if (step == 0) refuse("a range has a step of 0");
  std::vector<Value> numbers;
  for (int64_t number = has_start ? number_at(0) : 0;
       (step > 0 ? number < stop : number > stop) && std::ssize(numbers) <= kMostItems; number += step) {
    numbers.emplace_back(number);
  }
  return numbers;
}

// The entries of the map that may come first among the arguments, and then the named arguments.
std::vector<std::pair<Value, Value>> entries_of(const Arguments& arguments) {
  std::vector<std::pair<Value, Value>> entries;
  if (!arguments.positional.empty()) entries = arguments.positional.front().map().entries;
  entries.insert(entries.end(), arguments.named.begin(), arguments.named.end());
  return entries;
}

}  // namespace

bool apply_test(const std::string& name, const Value& value, const Arguments& arguments) {
  static const std::map<std::string_view, std::string_view> kComparisons{
      {"==", "=="}, {"eq", "=="}, {"equalto", "=="},    {"!=", "!="}, {"ne", "!="}, {"<", "<"},
      {"lt", "<"},  {"<=", "<="}, {"lessthan", "<"},    {"le", "<="}, {">", ">"},   {"gt", ">"},
      {">=", ">="}, {"ge", ">="}, {"greaterthan", ">"}, {"in", "in"}};
  if (name == "defined" || name == "undefined") return value.is_defined() == (name == "defined");
  if (name == "none") return value.is_none();
  if (name == "string") return value.as_text() != nullptr;
  if (name == "mapping") return value.as_map() != nullptr;
  if (name == "iterable" || name == "sequence") {
    return !value.is_defined() || value.as_text() != nullptr || value.as_list() != nullptr ||
           value.as_map() != nullptr;
  }
  if (name == "true" || name == "false") return value.is_boolean() && value.is_true() == (name == "true");
  if (name == "boolean") return value.is_boolean();
  if (name == "number") return value.is_number();
  if (name == "integer") return value.is_integer() && !value.is_boolean();
  if (name == "float") return value.is_number() && !value.is_integer();
  if (name == "callable") return value.as_function() != nullptr;
  if (name == "odd" || name == "even") return (value.integer() % 2 == 0) == (name == "even");
  if (name == "divisibleby") return !calculate("%", value.integer(), arguments.get(0)).is_true();
  if (name == "lower" || name == "upper") return call_method("is" + name, to_text(value), {}).is_true();
  if (name == "sameas")
    return value.is_boolean() == arguments.get(0).is_boolean() && equal(value, arguments.get(0));
  const auto comparison = kComparisons.find(name);
  if (comparison == kComparisons.end()) refuse("braid does not have the test '{}'", name);
  return compare(comparison->second, value, arguments.get(0));
}

Variables global_functions(Rendering& rendering) {
  const Function make_namespace = [&rendering](const Arguments& arguments) {
    Variables fields;
    for (const auto& [name, value] : entries_of(arguments)) fields[name.chars()] = value;
    return rendering.make_namespace(std::move(fields));
  };
  const Function make_map = [](const Arguments& arguments) { return Value::map_of(entries_of(arguments)); };
  const Function raise = [](const Arguments& arguments) -> Value {
    refuse("it rejects the conversation: {}", to_text(arguments.get(0, "message")).chars);
  };
  return {{"namespace", Value(make_namespace)},
          {"dict", Value(make_map)},
          {"range", Value(Function(count_up))},
          {"raise_exception", Value(raise)}};
}

}  // namespace braid::jinja
