#include "megatron_core/backend/operations.h"

#include <cmath>

namespace braid::kernel {

float Attention::scale() const { return 1 / std::sqrt(static_cast<float>(head_size)); }

float AdamW::step_size() const {
  return static_cast<float>(update.learning_rate / (1 - std::pow(beta1, step)));
}

float AdamW::second_correction() const {
  return static_cast<float>(1 / std::sqrt(1 - std::pow(beta2, step)));
}

}  // namespace braid::kernel
