// How a rank keeps its part of an NF4 matrix, in one run of 32-bit words. Blocks belong to the whole matrix,
// so a part may begin and end inside a block. Both backends read the words through this header.
#pragma once

#include <bit>

#include "megatron_core/formats/weight_format.h"

namespace braid {

// A block's scale is round(value * factor) + offset. One fused multiply-add would give other bits.
struct Nf4Scale {
  float value = 0, factor = 1, offset = 0;
};

// The words are: the 16 values; if the scales are nested, the offset, the 256 values and the groups' scales;
// the scales of each row's blocks, as bytes if they are nested; and each row's codes, the lowest first.
struct Nf4Part : MatrixPart {
  static constexpr int64_t kBlock = 64, kGroup = 256, kCodesInWord = 8;
  static constexpr int64_t kOffsetAt = 16, kScaleValuesAt = 17, kGroupsAt = kScaleValuesAt + 256;

  bool is_nested = true;

  constexpr int64_t place_of(int64_t row, int64_t column) const { return first + row * stride + column; }
  constexpr int64_t block_of(int64_t row, int64_t column) const { return place_of(row, column) / kBlock; }
  constexpr int64_t first_group() const { return first / kBlock / kGroup; }
  constexpr int64_t groups() const { return block_of(rows - 1, columns - 1) / kGroup + 1 - first_group(); }
  // The most blocks that a row touches.
  constexpr int64_t blocks_in_row() const {
    return ((stride % kBlock == 0 ? first % kBlock : kBlock - 1) + columns + kBlock - 1) / kBlock;
  }
  constexpr int64_t words_in_row() const { return (columns + kCodesInWord - 1) / kCodesInWord; }

  constexpr int64_t scales_at() const { return is_nested ? kGroupsAt + groups() : kOffsetAt; }
  constexpr int64_t codes_at(int64_t row) const {
    const int64_t scales = rows * blocks_in_row();
    return scales_at() + (is_nested ? (scales + 3) / 4 : scales) + row * words_in_row();
  }
  constexpr int64_t words() const { return codes_at(rows); }

  // The place among the part's scales of one of the blocks that a row touches.
  constexpr int64_t scale_index(int64_t row, int64_t block) const {
    return row * blocks_in_row() + block - block_of(row, 0);
  }
  constexpr Nf4Scale scale_of(const uint32_t* words, int64_t row, int64_t block) const {
    const int64_t index = scale_index(row, block);
    if (!is_nested) return {std::bit_cast<float>(words[scales_at() + index])};
    const uint32_t code = words[scales_at() + index / 4] >> (index % 4 * 8) & 255;
    return {std::bit_cast<float>(words[kScaleValuesAt + code]),
            std::bit_cast<float>(words[kGroupsAt + block / kGroup - first_group()]),
            std::bit_cast<float>(words[kOffsetAt])};
  }
};

}  // namespace braid
