// The seeds of the property tests. Half of a test's cases are the same in every run. The other half come from
// BRAID_SEED, which tools/test takes from the commit's hash, and prints.
#pragma once

#include <array>
#include <cstdint>

#include "megatron_core/support/text.h"

namespace braid::test {

inline int64_t number_in_environment(const char* name, int64_t otherwise) {
  return parse_integer(environment_variable(name).value_or("")).value_or(otherwise);
}

inline std::array<uint64_t, 2> property_seeds() {
  return {1, static_cast<uint64_t>(number_in_environment("BRAID_SEED", 2))};
}

}  // namespace braid::test
