#include "models/blocks/rotary.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace braid {

const Tensor& RotaryTable::covering(const Pass& pass) {
  const uint32_t needed = std::ranges::max(pass.host_batch().positions) + 1;
  if (table_.rows() >= needed) return table_;
  if (pass.device().is_dry())
    return table_ = pass.device().empty(DType::Float32, std::bit_ceil(needed), 2 * std::ssize(frequencies_));
  std::vector<float> values;
  for (uint32_t position = 0; position < std::bit_ceil(needed); ++position) {
    for (const float frequency : frequencies_)
      values.push_back(amplitude_ * std::cos(static_cast<float>(position) * frequency));
    for (const float frequency : frequencies_)
      values.push_back(amplitude_ * std::sin(static_cast<float>(position) * frequency));
  }
  table_ = pass.device().upload(values, 2 * std::ssize(frequencies_));
  return table_;
}

}  // namespace braid
