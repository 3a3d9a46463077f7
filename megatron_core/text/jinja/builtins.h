// The filters, tests, methods and functions that chat templates use. Any other is refused by name.
#pragma once

#include "megatron_core/text/jinja/value.h"

namespace braid::jinja {

struct Arguments {
  std::vector<Value> positional;
  std::map<std::string, Value> named;

  bool is_just(size_t count) const { return positional.size() == count && named.empty(); }
  // The argument at `position`, or else the argument called `name`. Undefined if neither was given.
  Value get(size_t position, const std::string& name = "") const;
};

Value apply_filter(const std::string& name, const Value& value, const Arguments& arguments);
bool apply_test(const std::string& name, const Value& value, const Arguments& arguments);
Value call_method(const std::string& name, const Value& value, const Arguments& arguments);
Value call_function(const std::string& name, const Arguments& arguments);
bool is_function(const std::string& name);

}  // namespace braid::jinja
