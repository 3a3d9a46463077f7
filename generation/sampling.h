// Choosing the next token from logits.
#pragma once

#include <span>

#include "megatron_core/tensor/random.h"

namespace braid {

struct Sampling {
  double temperature = 0;  // 0: the likeliest token
  int64_t top_k = 0;       // 0: no limit
  double top_p = 1;
};

// As in transformers: temperature, then the `top_k` likeliest, then the fewest of those that reach `top_p`.
int32_t sample_token(std::span<const float> logits, const Sampling& sampling, RandomKey key);

}  // namespace braid
