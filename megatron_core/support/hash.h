// A 64-bit hash of contents, for fingerprints and cache names. Checkpoints store these values, so the way in
// which they are computed must never change.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace braid {

struct Hash {
  uint64_t bits = 0;

  // The hash of everything so far, followed by this value.
  Hash then(std::string_view bytes) const;
  Hash then(int64_t number) const;
};

// Files hold a hash as 16 hexadecimal digits, because many JSON readers would round a 64-bit number.
std::string as_hex(uint64_t hash);
uint64_t from_hex(const std::string& digits);

}  // namespace braid
