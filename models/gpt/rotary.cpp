#include "models/gpt/rotary.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace braid {

RotaryTable::RotaryTable(const GptConfig& config) {
  const int64_t pairs = config.rotary_width() / 2;
  for (int64_t pair = 0; pair < pairs; ++pair) {
    frequencies_.push_back(static_cast<float>(
        std::pow(config.rotary.base, -static_cast<double>(pair) / static_cast<double>(pairs))));
  }
}

const Tensor& RotaryTable::covering(const Pass& pass) {
  const uint32_t needed = std::ranges::max(pass.host_batch().positions) + 1;
  if (table_.rows() >= needed) return table_;
  std::vector<float> values;
  for (uint32_t position = 0; position < std::bit_ceil(needed); ++position) {
    for (const float frequency : frequencies_)
      values.push_back(std::cos(static_cast<float>(position) * frequency));
    for (const float frequency : frequencies_)
      values.push_back(std::sin(static_cast<float>(position) * frequency));
  }
  table_ = pass.device().upload(values, 2 * std::ssize(frequencies_));
  return table_;
}

}  // namespace braid
