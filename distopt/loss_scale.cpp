#include "distopt/loss_scale.h"

#include <algorithm>

namespace braid {
namespace {

constexpr double kLeastScale = 1;
constexpr double kGreatestScale = 0x1p64;

}  // namespace

void LossScaleConfig::declare(const config::Section& model) {
  model.key("native_amp_init_scale", initial, "In fp16, the loss scale at the start.")
      .at_least(kLeastScale)
      .below(kGreatestScale);
  model
      .key("native_amp_growth_interval", growth_interval,
           "The fp16 loss scale doubles after this many steps without an overflow.")
      .at_least(1);
  model
      .key(
          "hysteresis", hysteresis,
          "The fp16 loss scale halves after this many overflows since it last grew, and at each further one.")
      .at_least(1);
}

bool LossScale::record(bool overflowed, const LossScaleConfig& config) {
  if (!overflowed) {
    if (++clean_steps >= config.growth_interval)
      *this = {.initial = initial, .scale = std::min(2 * scale, kGreatestScale)};
    return true;
  }
  clean_steps = 0;
  if (++overflows < config.hysteresis) return true;
  if (scale <= kLeastScale) return false;
  scale = std::max(scale / 2, kLeastScale);
  return true;
}

}  // namespace braid
