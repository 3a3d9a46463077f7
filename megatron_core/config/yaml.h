// Reading config trees from YAML, and writing them as YAML.
#pragma once

#include "megatron_core/config/value.h"

namespace braid::config {

// The top level must be a map. Aliases and `<<` merges are expanded, and a duplicate key is an error.
Value parse_yaml(const std::string& text, const std::string& file_name);
Value load_yaml(const std::string& path);

// Text that reads back as the same tree, with any "${" escaped.
std::string emit_yaml(const Value& root);

}  // namespace braid::config
