// NF4, the 4-bit form of QLoRA's frozen weights, as bitsandbytes defines it. A matrix is flattened, and cut
// into blocks of 64. An element is one of 16 values, times its block's scale. Scales may be *nested*: each is
// then one of 256 values, times the scale of its group of 256 blocks, plus the matrix's offset.
#pragma once

#include "megatron_core/backend/nf4_part.h"
#include "megatron_core/formats/weight_format.h"

namespace braid {

const WeightFormat& nf4_format(bool nests_scales);

struct Nf4Matrix final : EncodedMatrix {
  int64_t rows = 0, columns = 0;
  std::vector<uint8_t> codes;        // two in a byte, the high one first
  std::vector<float> values;         // of the 16 codes
  std::vector<float> scales;         // of each block, or if they are nested of each group
  std::vector<uint8_t> scale_codes;  // of each block; empty unless the scales are nested
  std::vector<float> scale_values;   // of the 256 scale codes
  float offset = 0;

  void decode(Range some_rows, Range some_columns, std::span<float> out) const override;
  std::vector<int32_t> pack(const MatrixPart& of_rank) const override;
};

// Gives the bits that bitsandbytes gives on one CPU thread, with nested scales.
Nf4Matrix quantize_nf4(int64_t rows, int64_t columns, const RowReader& read);

}  // namespace braid
