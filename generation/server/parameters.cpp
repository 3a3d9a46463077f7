#include "generation/server/parameters.h"

#include <algorithm>

#include "megatron_core/support/text.h"

namespace braid::server {
namespace {

constexpr size_t kMostQuotedBytes = 80;

}  // namespace

void refuse_value(const std::string& name, const OrderedJson& value, std::string_view wanted) {
  refuse_parameter(name, "is {}, and must be {}", shortened(value.dump(), kMostQuotedBytes), wanted);
}

// Some clients write every number with a point.
int64_t whole_number(const std::string& name, const OrderedJson& value, int64_t least, int64_t most) {
  const std::optional<int64_t> number = value.is_number() ? parse_integer(value.dump()) : std::nullopt;
  if (!number || *number < least || *number > most)
    refuse_value(name, value, fmt::format("a whole number from {} to {}", least, most));
  return *number;
}

Parameters::Parameters(const OrderedJson& object, std::string path)
    : object_(object), path_(std::move(path)) {
  if (object.is_object()) return;
  if (path_.empty()) refuse("the request's body must be a JSON object");
  refuse_value(path_, object, "an object");
}

std::string Parameters::name_of(std::string_view key) const {
  return fmt::format("{}{}{}", path_, path_.empty() ? "" : ".", shortened(key, kMostQuotedBytes));
}

const OrderedJson* Parameters::take(const char* key) {
  used_.insert(key);
  const auto found = object_.find(key);
  return found == object_.end() || found->is_null() ? nullptr : &*found;
}

const OrderedJson& Parameters::required(const char* key) {
  const OrderedJson* value = take(key);
  if (value == nullptr) refuse_parameter(name_of(key), "is missing");
  return *value;
}

std::optional<bool> Parameters::flag(const char* key) {
  const OrderedJson* value = take(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_boolean()) refuse_value(name_of(key), *value, "true or false");
  return value->get<bool>();
}

std::optional<int64_t> Parameters::integer(const char* key, int64_t least, int64_t most) {
  const OrderedJson* value = take(key);
  if (value == nullptr) return std::nullopt;
  return whole_number(name_of(key), *value, least, most);
}

std::optional<double> Parameters::number(const char* key, double least, double most) {
  const OrderedJson* value = take(key);
  if (value == nullptr) return std::nullopt;
  if (value->is_number() && value->get<double>() >= least && value->get<double>() <= most)
    return value->get<double>();
  refuse_value(name_of(key), *value,
               most == kNoLimit ? fmt::format("a number, at least {}", least)
                                : fmt::format("a number from {} to {}", least, most));
}

std::optional<std::string> Parameters::text(const char* key) {
  if (take(key) == nullptr) return std::nullopt;
  return required_text(key);
}

std::string Parameters::required_text(const char* key) {
  const OrderedJson& value = required(key);
  if (!value.is_string()) refuse_value(name_of(key), value, "text");
  return value.get<std::string>();
}

const OrderedJson& Parameters::list(const char* key, size_t most_items) {
  static const OrderedJson kEmpty = OrderedJson::array();
  const OrderedJson* value = take(key);
  if (value == nullptr) return kEmpty;
  if (!value->is_array() || value->size() > most_items)
    refuse_value(name_of(key), *value, fmt::format("a list of at most {} items", most_items));
  return *value;
}

const OrderedJson& Parameters::object(const char* key) {
  static const OrderedJson kEmpty = OrderedJson::object();
  const OrderedJson* value = take(key);
  if (value == nullptr) return kEmpty;
  if (!value->is_object()) refuse_value(name_of(key), *value, "an object");
  return *value;
}

void Parameters::only(const char* key, std::string_view harmless, std::string_view reason) {
  const OrderedJson* value = take(key);
  if (value == nullptr) return;
  if (const OrderedJson values = OrderedJson::parse(harmless);
      std::count(values.begin(), values.end(), *value) == 0)
    refuse_parameter(name_of(key), "cannot be {}: {}", shortened(value->dump(), kMostQuotedBytes), reason);
}

void Parameters::refuse_others() const {
  for (const auto& item : object_.items()) {
    if (!item.value().is_null() && !used_.contains(item.key()))
      refuse_parameter(name_of(item.key()), "is not a parameter that braid has");
  }
}

}  // namespace braid::server
