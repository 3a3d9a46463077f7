// RoPE's cosines and sines, shared by a stage's layers.
#pragma once

#include "megatron_core/autograd/pass.h"
#include "models/gpt_config.h"

namespace braid {

class RotaryTable {
 public:
  explicit RotaryTable(const GptConfig& config);

  // An fp32 table, in the form that kernel::Rotate takes, that covers the pass's positions. The table grows
  // to fit the largest position seen so far.
  const Tensor& covering(const Pass& pass);

 private:
  std::vector<float> frequencies_;
  Tensor table_;
};

}  // namespace braid
