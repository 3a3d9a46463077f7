// Jinja's expressions, parsed into closures.
#pragma once

#include <functional>

#include "megatron_core/text/jinja/lexer.h"
#include "megatron_core/text/jinja/value.h"

namespace braid::jinja {

// Each turn of a loop has a scope of its own.
struct Scope {
  Scope* outer = nullptr;
  std::map<std::string, Value> variables;

  // Looks a variable up from this scope outwards. Null if no scope has the variable.
  Value* find(const std::string& name);
};

using Expression = std::function<Value(Scope&)>;

// Without `conditional`, parsing stops before an `if`, as the sequence of a `for` tag needs.
Expression parse_expression(Tokens& tokens, bool conditional = true);

}  // namespace braid::jinja
