// One JSON object of a request. Each refusal names its parameter, and so does a parameter that nothing reads.
#pragma once

#include <limits>
#include <set>

#include "generation/server/api_error.h"
#include "megatron_core/io/json.h"

namespace braid::server {

// Refuses a parameter's value, for not being what `wanted` describes.
[[noreturn]] void refuse_value(const std::string& name, const OrderedJson& value, std::string_view wanted);
// Refuses anything but a whole number between the two, which are included.
int64_t whole_number(const std::string& name, const OrderedJson& value, int64_t least, int64_t most);

// A parameter that is null counts as absent.
class Parameters {
 public:
  static constexpr double kNoLimit = std::numeric_limits<double>::max();

  // `path` is the object's name within the request, and empty for the request itself.
  Parameters(const OrderedJson& object, std::string path);

  std::string name_of(std::string_view key) const;

  // Null if the parameter is absent.
  const OrderedJson* take(const char* key);
  const OrderedJson& required(const char* key);
  std::optional<bool> flag(const char* key);
  std::optional<int64_t> integer(const char* key, int64_t least, int64_t most);
  std::optional<double> number(const char* key, double least, double most = kNoLimit);
  std::optional<std::string> text(const char* key);
  std::string required_text(const char* key);
  // These two are empty if the parameter is absent.
  const OrderedJson& list(const char* key, size_t most_items);
  const OrderedJson& object(const char* key);

  // For what braid lacks: lets only these values pass, which are a JSON list.
  void only(const char* key, std::string_view harmless, std::string_view reason);
  // For what has no bearing on the answer.
  void ignore(std::initializer_list<const char*> keys) { used_.insert(keys.begin(), keys.end()); }
  void refuse_others() const;

 private:
  const OrderedJson& object_;
  std::string path_;
  std::set<std::string_view> used_;
};

}  // namespace braid::server
