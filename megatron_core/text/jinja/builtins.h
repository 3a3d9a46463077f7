// The filters, tests, methods and functions that chat templates use. Any other is refused by name.
#pragma once

#include "megatron_core/text/jinja/scope.h"

namespace braid::jinja {

Value apply_filter(const std::string& name, const Value& value, const Arguments& arguments,
                   Rendering& rendering);
bool apply_test(const std::string& name, const Value& value, const Arguments& arguments);
// The methods of Python's str and dict that change nothing. transformers forbids those that do.
Value call_method(const std::string& name, const Value& value, const Arguments& arguments);
// range, namespace, dict, and the functions that transformers adds.
Variables global_functions(Rendering& rendering);

}  // namespace braid::jinja
