// What the shared blocks (attention, the MLP and the layer) are built from. The blocks' logical tensors carry
// the names that Hugging Face's Llama gives them.
#pragma once

#include <cmath>

#include "models/blocks/rotary.h"
#include "models/settings/gpt_config.h"
#include "parallel/layers/norm.h"

namespace braid {

// The config, the groups and the rotary table must outlive the blocks.
struct BlockParts {
  const GptConfig& config;
  const RankGroups& groups;
  int64_t layer = 0;
  RotaryTable* rotary = nullptr;  // null for a layer without RoPE

  NormShape norm(std::string name) const {
    return {.name = std::move(name),
            .width = config.hidden_size,
            .kind = config.norm.kind,
            .epsilon = config.norm_epsilon,
            .bias = config.bias && config.norm.kind == NormKind::Layer,
            .zero_centered = config.has_zero_centered_gains()};
  }

  // The initial standard deviation of the two projections that write to the residual stream.
  float output_deviation() const {
    return config.init_deviation /
           (config.scaled_init ? std::sqrt(2 * static_cast<float>(config.layers)) : 1);
  }
};

}  // namespace braid
