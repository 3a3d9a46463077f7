// Dropout masks inside CUDA kernels, with the same bits that fill_dropout_mask gives on the host.
#pragma once

#include "megatron_core/backend/cuda/philox.h"

namespace braid::cuda {

class MaskView {
 public:
  explicit MaskView(const kernel::DropoutMask& mask)
      : coordinates_(mask.coordinates),
        key_(mask.key),
        threshold_(dropout_threshold(mask.probability)),
        factor_(1 / (1 - mask.probability)) {}

  BRAID_DEVICE bool drops() const { return threshold_ > 0; }
  BRAID_DEVICE void set_key(RandomKey key) { key_ = key; }
  // The place of a batch row within its sample.
  BRAID_DEVICE int32_t place_of(int64_t row) const { return coordinates_.at<int32_t>(row, 1); }

  // A pack of dropout factors for a row of the batch, from the logical column `first_column` on.
  BRAID_DEVICE Pack factors(int64_t row, int64_t head, int64_t first_column) const {
    Pack pack;
    uint4 words{};
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      const int64_t column = first_column + i;
      if (i == 0 || column % 4 == 0)
        words = random_words(key_, {low_word(column / 4), low_word(place_of(row)), low_word(head),
                                    low_word(coordinates_.at<int32_t>(row))});
      const uint32_t word = word_of(words, column);
      pack.at[i] = word >= threshold_ ? factor_ : 0;
    }
    return pack;
  }

 private:
  View coordinates_;
  RandomKey key_;
  uint64_t threshold_;
  float factor_;
};

}  // namespace braid::cuda
