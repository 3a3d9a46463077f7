// Command-line overrides, in Hydra's syntax.
#pragma once

#include "megatron_core/config/value.h"

namespace braid::config {

// `a.b=v` and `++a.b=v` set a key, `+a.b=v` adds a key that the config lacks, and `~a.b` removes a key.
// A value is null, text (quoted or not), `[v, ...]` or `{key: v, ...}`. A map merges into any map that
// the key already holds.
void apply_override(Value& root, std::string_view override_text);

}  // namespace braid::config
