// Random words inside CUDA kernels, with the bits that tensor/random.h gives on the host.
#pragma once

#include <Random123/philox.h>

#include "megatron_core/backend/cuda/device_code.h"

namespace braid::cuda {

BRAID_DEVICE uint32_t low_word(uint64_t value) { return static_cast<uint32_t>(value); }

// The words of four neighbouring columns. The counter is their number in fours, the row, the head and the
// sample.
BRAID_DEVICE uint4 random_words(RandomKey key, uint4 counter) {
  const r123::Philox4x32::ctr_type words = r123::Philox4x32()(
      {{counter.x, counter.y, counter.z, counter.w}}, {{low_word(key.bits), low_word(key.bits >> 32)}});
  return {words.v[0], words.v[1], words.v[2], words.v[3]};
}

BRAID_DEVICE uint32_t word_of(const uint4& words, int64_t column) {
  return column % 4 < 2 ? (column % 2 == 0 ? words.x : words.y) : (column % 2 == 0 ? words.z : words.w);
}

}  // namespace braid::cuda
