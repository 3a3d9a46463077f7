// Dropout masks inside CUDA kernels, with the same bits that fill_dropout_mask gives on the host.
#pragma once

#include <Random123/philox.h>

#include "megatron_core/backend/cuda/device_code.h"

namespace braid::cuda {

class MaskView {
 public:
  explicit MaskView(const kernel::DropoutMask& mask)
      : coordinates_(mask.coordinates),
        key_(mask.key.bits),
        threshold_(dropout_threshold(mask.probability)),
        factor_(1 / (1 - mask.probability)) {}

  BRAID_DEVICE bool drops() const { return threshold_ > 0; }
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
        words = philox({low(column / 4), low(place_of(row)), low(head), low(coordinates_.at<int32_t>(row))});
      const uint32_t word =
          column % 4 < 2 ? (column % 2 == 0 ? words.x : words.y) : (column % 2 == 0 ? words.z : words.w);
      pack.at[i] = word >= threshold_ ? factor_ : 0;
    }
    return pack;
  }

 private:
  BRAID_DEVICE static uint32_t low(uint64_t value) { return static_cast<uint32_t>(value); }

  BRAID_DEVICE uint4 philox(uint4 counter) const {
    const r123::Philox4x32::ctr_type words =
        r123::Philox4x32()({{counter.x, counter.y, counter.z, counter.w}}, {{low(key_), low(key_ >> 32)}});
    return {words.v[0], words.v[1], words.v[2], words.v[3]};
  }

  View coordinates_;
  uint64_t key_, threshold_;
  float factor_;
};

}  // namespace braid::cuda
