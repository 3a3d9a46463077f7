// Randomness as a pure function of a key and a logical position (Philox 4x32-10). Nothing here carries state,
// so a value does not depend on which rank asks for it, or on what was asked before.
#pragma once

#include <span>
#include <string_view>

#include "megatron_core/support/range.h"

namespace braid {

struct RandomKey {
  uint64_t bits = 0;

  // An independent key for one purpose or one step.
  RandomKey derive(std::string_view label) const;
  RandomKey derive(int64_t number) const;
};

// A place in a key's four-dimensional array of random values. Fills run along `column`.
struct RandomPosition {
  int64_t sample = 0;
  int64_t head = 0;
  int64_t row = 0;
  int64_t column = 0;
};

void fill_normal(RandomKey key, RandomPosition start, float deviation, std::span<float> out);

void fill_random_words(RandomKey key, RandomPosition start, std::span<uint32_t> out);

// Writes 0 with the given probability, and 1 / (1 - probability) otherwise.
void fill_dropout_mask(RandomKey key, RandomPosition start, float probability, std::span<float> out);

// Entry `index` of a random permutation of [0, count), in constant time and memory.
int64_t permuted_index(RandomKey key, int64_t index, int64_t count);

// Dropout drops an element if the element's 32 random bits are below this threshold.
inline uint64_t dropout_threshold(float probability) {
  return static_cast<uint64_t>(static_cast<double>(probability) * 0x1p32);
}

}  // namespace braid
