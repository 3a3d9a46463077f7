// The keys of NeMo's configs that braid has no setting for. Each has no bearing on what a run computes, or
// asks for something that braid lacks.
#pragma once

#include "megatron_core/config/value.h"

namespace braid {

// Takes them out of an interpolated config, and refuses one that turns on what braid lacks. Returns notes
// that name each of those without a bearing once.
std::vector<std::string> remove_foreign_keys(config::Value& root);

// For the reference: which keys, and what braid makes of them.
struct ForeignKeys {
  std::vector<std::string> paths;  // a * stands for any text
  std::string meaning;
};

std::vector<ForeignKeys> describe_foreign_keys();

}  // namespace braid
