// How a setting of each C++ type is named, read from a config and written back.
#pragma once

#include <cstdint>
#include <optional>

#include "megatron_core/config/value.h"

namespace braid::config {

// Lightning's convention: a whole number is a count, and a number with a decimal point is a fraction.
struct CountOrFraction {
  double amount = 0;
  bool is_fraction = false;

  // The count, or the fraction of `whole`. A fraction above zero gives at least 1.
  std::int64_t of(std::int64_t whole) const;
};

// Converts between a config value and a field of type T. `read` returns false if the value is not a T.
template <class T>
struct Codec {
  static std::string type();
  static bool read(const Value& value, T& field);
  static Value write(const T& field);
};

// A map whose keys are the user's own.
template <>
struct Codec<Value> {
  static std::string type() { return "map"; }
  static bool read(const Value& value, Value& field) {
    field = value;
    return value.kind == Value::Kind::Map;
  }
  static Value write(const Value& field) { return field; }
};

// `null` leaves the choice to braid. So does `auto`, unless the setting is text.
template <class T>
struct Codec<std::optional<T>> {
  static std::string type() { return Codec<T>::type(); }
  static bool read(const Value& value, std::optional<T>& field) {
    if (value.kind == Value::Kind::Null || (!std::is_same_v<T, std::string> && value.is_auto())) {
      field.reset();
      return true;
    }
    return Codec<T>::read(value, field.emplace());
  }
  static Value write(const std::optional<T>& field) { return field ? Codec<T>::write(*field) : Value(); }
};

// A single value stands for a list of one.
template <class T>
struct Codec<std::vector<T>> {
  static std::string type() { return "list of " + Codec<T>::type(); }
  static bool read(const Value& value, std::vector<T>& field) {
    field.clear();
    if (value.kind != Value::Kind::List) return Codec<T>::read(value, field.emplace_back());
    for (const Value& item : value.items) {
      if (!Codec<T>::read(item, field.emplace_back())) return false;
    }
    return true;
  }
  static Value write(const std::vector<T>& field) {
    Value list{.kind = Value::Kind::List};
    for (const T& item : field) list.items.push_back(Codec<T>::write(item));
    return list;
  }
};

}  // namespace braid::config
