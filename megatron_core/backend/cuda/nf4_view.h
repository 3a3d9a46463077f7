// NF4 matrices inside CUDA kernels.
#pragma once

#include "megatron_core/backend/cuda/device_code.h"

namespace braid::cuda {

// The values at a place of a part whose words begin at `words`. A pack lies in at most two words and two
// blocks.
BRAID_DEVICE Pack expanded(const Nf4Part& part, const uint32_t* words, Place place) {
  const int64_t row = place.row, first = place.column, last = first + place.count - 1;
  const uint32_t* of_row = words + part.codes_at(row);
  const uint64_t codes = (uint64_t{of_row[last / kPack]} << 32 | of_row[first / kPack]) >> first % kPack * 4;
  const auto scale_at = [&](int64_t column) {
    const Nf4Scale scale = part.scale_of(words, row, part.block_of(row, column));
    return fmaf(scale.value, scale.factor, 0) + scale.offset;
  };
  const int64_t in_block = Nf4Part::kBlock - part.place_of(row, first) % Nf4Part::kBlock;
  const float scale = scale_at(first), next_scale = in_block < place.count ? scale_at(last) : scale;
  Pack values;
#pragma unroll
  for (int i = 0; i < kPack; ++i)
    values.at[i] = std::bit_cast<float>(words[codes >> 4 * i & 15]) * (i < in_block ? scale : next_scale);
  return values;
}

}  // namespace braid::cuda
