// Command-line overrides, in Hydra's syntax.
#pragma once

#include "megatron_core/config/value.h"

namespace braid::config {

// `a.b=v` and `++a.b=v` set a key, `+a.b=v` adds one that the config lacks, and `~a.b` removes one.
// A value is null, text (quoted or not), `[v, ...]` or `{key: v, ...}`; a map merges into the map that is
// there.
void apply_override(Value& root, std::string_view override_text);

}  // namespace braid::config
