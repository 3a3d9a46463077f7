// JSON from untrusted files, with errors that say where.
#pragma once

#include <nlohmann/json.hpp>

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "megatron_core/io/json_fwd.h"
#include "megatron_core/support/error.h"

namespace braid {

// `place` is a file, or a file and line, and opens any error message.
Json parse_json(std::string_view text, std::string_view place);
// Like `parse_json`, and refuses more than 50,000 keys.
OrderedJson parse_ordered_json(std::string_view text, std::string_view place);
Json load_json(const std::string& path);
void save_json(const std::string& path, const Json& value);

// Runs `body`, which reads parsed JSON. If `body` refuses its input, or finds a field missing or mistyped,
// the error is reported under `place`.
void reading(std::string_view place, const std::function<void()>& body);

// A field that is absent or null gives nothing. A field of another type is refused by name.
template <class T>
std::optional<T> get_optional(const Json& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end() || found->is_null()) return std::nullopt;
  constexpr bool kWhole = std::is_integral_v<T> && !std::is_same_v<T, bool>;
  if (std::string_view(found->type_name()) != Json(T{}).type_name() ||
      (kWhole && !found->is_number_integer())) {
    refuse("{} is {:.80}, and must be a JSON {}", key, found->dump(),
           kWhole ? "integer" : Json(T{}).type_name());
  }
  return found->get<T>();
}

template <class T>
T get_or(const Json& object, const char* key, T fallback) {
  return get_optional<T>(object, key).value_or(std::move(fallback));
}

// nlohmann's `empty` is false for every string.
inline bool is_empty_text(const OrderedJson& value) {
  return value.is_string() && value.get_ref<const std::string&>().empty();
}

// Widens a float by way of its shortest decimal form: 1e-5F becomes the double 1e-5, not 9.99999974e-6.
double as_written(float value);

}  // namespace braid
