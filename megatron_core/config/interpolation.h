// OmegaConf's interpolation: `${...}` in a config value refers to another key, or calls a resolver.
#pragma once

#include "megatron_core/config/value.h"

namespace braid::config {

// Replaces `${a.b}`, `${.sibling}`, `${..uncle}` and the resolvers `multiply`, `sum`, `int_div`,
// `oc.env` and `beside`. Interpolations nest and chain, and `\${` is a literal. A key that the config leaves
// out is looked up in `defaults`.
Value interpolate(const Value& root, const Value& defaults);

// Escapes each "${", so that interpolating the result gives `text` back.
std::string escape_interpolations(std::string_view text);

}  // namespace braid::config
