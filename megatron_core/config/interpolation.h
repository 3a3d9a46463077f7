// OmegaConf's interpolation.
#pragma once

#include "megatron_core/config/value.h"

namespace braid::config {

// Replaces `${a.b}`, `${.sibling}`, `${..uncle}` and the resolvers `multiply`, `sum`, `int_div` and `oc.env`.
// They nest and chain, and `\${` is a literal. A key that the config leaves out is looked up in `defaults`.
Value interpolate(const Value& root, const Value& defaults);

// Text that interpolates to `text`.
std::string escape_interpolations(std::string_view text);

}  // namespace braid::config
