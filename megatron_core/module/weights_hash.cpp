#include "megatron_core/module/weights_hash.h"

#include <fmt/core.h>

#include "megatron_core/support/hash.h"

namespace braid {
namespace {

// SplitMix64's finalizer: each bit of the input changes about half the bits of the result.
uint64_t scrambled(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

}  // namespace

void WeightsHash::add(const Piece& piece, std::span<const float> values) {
  const Hash of_tensor = Hash{}.then(piece.name);
  auto value = values.begin();
  for (int64_t row = piece.rows.begin; row < piece.rows.end; ++row) {
    const uint64_t of_row = of_tensor.then(row).bits;
    for (int64_t column = piece.columns.begin; column < piece.columns.end; ++column)
      bits += scrambled(of_row + (static_cast<uint64_t>(column) << 32) + std::bit_cast<uint32_t>(*value++));
  }
}

std::string WeightsHash::text() const { return fmt::format("{:012x}", bits >> 16); }

}  // namespace braid
