// Foreign keys: the keys of NeMo's configs that braid has no setting for. Each one either does not affect
// what a run computes, or asks for a feature that braid lacks.
#pragma once

#include "megatron_core/config/value.h"

namespace braid {

// Removes the foreign keys from an interpolated config, and adds to `errors` each key that turns on a
// feature that braid lacks. Returns notes that name each ignored key once.
std::vector<std::string> remove_foreign_keys(config::Value& root, std::vector<std::string>& errors);

// For the key reference: a group of foreign keys, and what braid does with them.
struct ForeignKeys {
  std::vector<std::string> paths;  // a * stands for any text
  std::string meaning;
};

std::vector<ForeignKeys> describe_foreign_keys();

}  // namespace braid
