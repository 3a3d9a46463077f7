// A config as a tree of values, each of which remembers where it was written.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace braid::config {

// These limits are well above any real config. They keep a runaway alias or interpolation from
// using up the machine.
inline constexpr int kMostDepth = 64;
inline constexpr size_t kMostValues = 200'000;
inline constexpr size_t kMostBytes = 4 << 20;
inline constexpr size_t kMostKeys = 1000;  // of one map
inline constexpr size_t kLongestKey = 200;

struct Value {
  enum class Kind { Null, Scalar, List, Map };

  Kind kind = Kind::Null;
  std::string text;      // a scalar's text; the schema decides its type
  bool is_text = false;  // the scalar is written out in quotes
  std::vector<Value> items;
  std::string key;     // this value's key, if the value is in a map
  std::string origin;  // "run.yaml:12", or the override that set it

  static Value scalar(std::string text, std::string origin = {});

  // A map's item by key, or a list's by number; null if there is none.
  Value* child(std::string_view name);
  const Value* child(std::string_view name) const;
  // The value at a dotted path below this value; null if there is none.
  const Value* find(std::string_view path) const;
  // Returns the item called `name`, and adds the item if it is new. A null value first becomes a map.
  Value& entry(std::string_view name);

  bool is_auto() const;

  // The value on one line, in YAML's flow style.
  std::string describe() const;
  // The same of the value at a dotted path; empty if there is none.
  std::string describe_at(std::string_view path) const;
};

// Joins "a" and "b" into "a.b". With an empty parent, the result is "b".
std::string join_path(std::string_view parent, std::string_view name);

// The parent of "a.b" is "a", and the parent of "b" is empty.
std::string parent_of(const std::string& path);

}  // namespace braid::config
