#include "models/blocks/rotary.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

namespace braid {

namespace {

double scaled(double frequency, const Llama3Scaling& scaling) {
  if (!scaling.on) return frequency;
  const double turns = static_cast<double>(scaling.original_length) * frequency / (2 * std::numbers::pi);
  const double kept = std::clamp(
      (turns - scaling.low_frequency_factor) / (scaling.high_frequency_factor - scaling.low_frequency_factor),
      0.0, 1.0);
  return frequency * (kept + (1 - kept) / scaling.factor);
}

}  // namespace

RotaryTable::RotaryTable(const GptConfig& config) {
  const int64_t pairs = config.positions == PositionKind::Rotary ? config.rotary_width() / 2 : 0;
  for (int64_t pair = 0; pair < pairs; ++pair) {
    const double frequency =
        std::pow(config.rotary.base, -static_cast<double>(pair) / static_cast<double>(pairs));
    frequencies_.push_back(
        static_cast<float>(scaled(frequency, config.rotary.llama3) / config.rotary.linear_factor));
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
