// RoPE's cosines and sines, shared by a stage's layers.
#pragma once

#include "megatron_core/autograd/pass.h"
#include "models/settings/rotary_config.h"

namespace braid {

class RotaryTable {
 public:
  RotaryTable(const RotaryConfig& rotary, int64_t head_size)
      : frequencies_(rotary.frequencies(head_size)),
        amplitude_(static_cast<float>(rotary.amplitude_or_default())) {}

  bool has_angles_of(const RotaryTable& other) const {
    return frequencies_ == other.frequencies_ && amplitude_ == other.amplitude_;
  }

  // An fp32 table, in the form that kernel::Rotate takes, that covers the pass's positions. The table grows
  // to fit the largest position seen so far.
  const Tensor& covering(const Pass& pass);

 private:
  std::vector<float> frequencies_;
  float amplitude_;
  Tensor table_;
};

}  // namespace braid
