// A short hash of logical tensors, by which people can compare two runs at a glance.
#pragma once

#include <span>

#include "megatron_core/module/parameter.h"

namespace braid {

// The hash is a sum over elements, so it does not depend on how the tensors are cut into pieces, or on the
// order of the pieces. The hashes of ranks that hold different pieces add up to that of the whole.
struct WeightsHash {
  uint64_t bits = 0;

  void add(const Piece& piece, std::span<const float> values);
  std::string text() const;  // twelve hexadecimal digits
};

}  // namespace braid
