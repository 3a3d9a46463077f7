#include "megatron_core/data/records/fields.h"

#include <algorithm>
#include <array>

#include "megatron_core/support/text.h"

namespace braid {
namespace {

bool is_bookkeeping(const std::string& field) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"id", "idx", "index", "uid", "uuid", "hash", "url", "source", "date", "timestamp", "created_at",
       "length", "num_tokens", "token_count", "__index_level_0__", "unnamed: 0"});
  const std::string name = lowercase(field);
  return std::ranges::count(kNames, name) > 0 || name.ends_with("_id") || name.ends_with("_idx");
}

}  // namespace

Fields::Fields(const Record& record) {
  const auto& [text, place, fault] = record;
  if (!fault.empty()) refuse("{}: {}", place, fault);
  if (text.starts_with('['))
    refuse("{}: this begins a JSON array, where each record must be a JSON object", place);
  values_ = parse_ordered_json(text, text.find('\n') == std::string::npos ? place : place + " (its line 1)");
  if (!values_.is_object())
    refuse("{}: each record must be a JSON object, and this is a JSON {}", place, values_.type_name());
  for (const auto& item : values_.items()) {
    if (item.value().is_null()) null_.insert(item.key());
  }
  if (null_.empty()) return;
  OrderedJson given = OrderedJson::object();
  for (const auto& item : values_.items()) {
    if (!item.value().is_null()) given[item.key()] = std::move(item.value());
  }
  values_ = std::move(given);
}

std::string Fields::spelling_of(const std::string& name) const {
  if (values_.contains(name) || null_.contains(name)) return name;
  const std::string wanted = lowercase(name);
  for (const auto& item : values_.items()) {
    if (item.key().size() == name.size() && lowercase(item.key()) == wanted) return item.key();
  }
  return name;
}

const OrderedJson& Fields::peek(const std::string& name) const {
  static const OrderedJson kAbsent;
  return has(name) ? values_.at(spelling_of(name)) : kAbsent;
}

const OrderedJson& Fields::take(const std::string& name, std::string_view advice) {
  if (null_.contains(name)) refuse("the field '{}' is null", name);
  if (!has(name))
    refuse("there is no field '{}'; the record has {}{}{}", name, names(), advice.empty() ? "" : ". ",
           advice);
  return values_.at(*used_.insert(spelling_of(name)).first);
}

std::string Fields::text(const std::string& name, std::string_view advice) {
  const OrderedJson& field = take(name, advice);
  if (field.is_string()) return field;
  if (field.is_number() || field.is_boolean()) return field.dump();
  refuse("the field '{}' must be text or a number, and is a JSON {}", name, field.type_name());
}

OrderedJson Fields::structure(const std::string& name) {
  return has(name) ? unwrapped(take(name), name) : OrderedJson();
}

std::string Fields::names() const {
  std::vector<std::string> names;
  for (const auto& item : values_.items()) names.push_back(shortened(item.key(), 60));
  for (const std::string& name : null_) names.push_back(shortened(name, 60) + " (null)");
  return names.empty() ? "no fields" : shortened(join(names, ", "), 600);
}

void Fields::note_unused(std::set<std::string>& notes) const {
  for (const auto& item : values_.items()) {
    if (!used_.contains(item.key()) && !item.value().empty() && !is_empty_text(item.value()) &&
        !is_bookkeeping(item.key()))
      notes.insert(fmt::format("the field '{}' is not used", shortened(item.key(), 60)));
  }
}

OrderedJson unwrapped(const OrderedJson& value, const std::string& name) {
  if (!value.is_string()) return value;
  const auto& text = value.get_ref<const std::string&>();
  return trim(text).empty() ? OrderedJson() : parse_ordered_json(text, fmt::format("the text of '{}'", name));
}

}  // namespace braid
