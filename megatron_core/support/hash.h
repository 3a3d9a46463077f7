// A 64-bit hash of contents, for fingerprints and cache names. Checkpoints store these values, so the way in
// which they are computed must never change.
#pragma once

#include <cstdint>
#include <string_view>

namespace braid {

struct Hash {
  uint64_t bits = 0;

  // The hash of everything so far, followed by this value.
  Hash then(std::string_view bytes) const;
  Hash then(int64_t number) const;
};

}  // namespace braid
