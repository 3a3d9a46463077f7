#include "megatron_core/config/codec.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "megatron_core/support/text.h"

namespace braid::config {
namespace {

std::optional<bool> parse_bool(std::string_view text) {
  const std::string word = lowercase(trim(text));
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  return std::nullopt;
}

template <class T>
std::optional<T> parse(const std::string& text) {
  if constexpr (std::is_same_v<T, std::string>) {
    return text;
  } else if constexpr (std::is_same_v<T, bool>) {
    return parse_bool(text);
  } else if constexpr (std::is_integral_v<T>) {
    const auto number = parse_integer(text);
    return number && std::in_range<T>(*number) ? std::optional(static_cast<T>(*number)) : std::nullopt;
  } else if constexpr (std::is_floating_point_v<T>) {
    const auto number = parse_number(text);
    return number && std::isfinite(static_cast<T>(*number)) ? std::optional(static_cast<T>(*number))
                                                            : std::nullopt;
  } else {
    const auto number = parse_number(text);
    if (!number || *number < 0) return std::nullopt;
    const bool is_whole = parse_integer(text).has_value();
    if (*number > 1 && !is_whole) return std::nullopt;
    return CountOrFraction{*number, *number <= 1 && (!is_whole || text.find('.') != std::string::npos)};
  }
}

}  // namespace

std::int64_t CountOrFraction::of(std::int64_t whole) const {
  if (!is_fraction || amount == 0) return static_cast<std::int64_t>(amount);
  return std::max<std::int64_t>(1, static_cast<std::int64_t>(amount * static_cast<double>(whole)));
}

template <class T>
std::string Codec<T>::type() {
  if (std::is_same_v<T, std::string>) return "text";
  if (std::is_same_v<T, bool>) return "true or false";
  if (std::is_integral_v<T>) return "whole number";
  return std::is_floating_point_v<T> ? "number" : "count, or fraction up to 1.0";
}

template <class T>
bool Codec<T>::read(const Value& value, T& field) {
  if (value.kind != Value::Kind::Scalar) return false;
  const std::optional<T> parsed = parse<T>(value.text);
  if (parsed) field = *parsed;
  return parsed.has_value();
}

template <class T>
Value Codec<T>::write(const T& field) {
  if constexpr (std::is_same_v<T, CountOrFraction>) {
    return Value::scalar(field.is_fraction && field.amount == 1 ? "1.0" : fmt::format("{}", field.amount));
  } else {
    Value value = Value::scalar(fmt::format("{}", field));
    value.is_text = std::is_same_v<T, std::string>;
    return value;
  }
}

template struct Codec<bool>;
template struct Codec<int>;
template struct Codec<std::int64_t>;
template struct Codec<float>;
template struct Codec<double>;
template struct Codec<std::string>;
template struct Codec<CountOrFraction>;

}  // namespace braid::config
