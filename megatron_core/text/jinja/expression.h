// Jinja's expressions, parsed into closures.
#pragma once

#include "megatron_core/text/jinja/lexer.h"
#include "megatron_core/text/jinja/scope.h"

namespace braid::jinja {

using Expression = std::function<Value(Scope&)>;

// Without `conditional`, parsing stops before an `if`, as the sequence of a `for` tag needs.
Expression parse_expression(Tokens& tokens, bool conditional = true);
// An expression, or several with commas between them, which make a tuple.
Expression parse_tuple(Tokens& tokens);
// Parses "name(arguments) | name ...", and applies these filters to `input`.
Expression parse_filters(Tokens& tokens, Expression input);

}  // namespace braid::jinja
