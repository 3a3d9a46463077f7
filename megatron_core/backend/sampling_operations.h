// The operations that choose tokens from logits. operations.h lists them with the others. Their `logits` are
// fp32, with the whole vocabulary in each row, and a row's result depends on that row alone.
#pragma once

#include "megatron_core/tensor/tensor.h"

namespace braid::kernel {

struct Work;

// At each place, a negative logit is multiplied by the penalty and any other is divided by it. Then the
// addend is added, which may be minus infinity.
struct AdjustLogits {
  static constexpr const char* kName = "adjust logits";
  Tensor logits;
  Tensor places;  // int32 [places, 2]: a row and a token. No place comes twice
  Tensor terms;   // fp32 [places, 2]: the penalty and the addend

  Work work() const;
};

// Chooses a token for each row. A temperature of 0 takes the first of the largest logits, and a negative one
// leaves the row's token as it is.
//
// Otherwise a token's weight is exp((logit - largest logit) / temperature), and three cuts follow in order.
// Top-k keeps the weights that reach the k-th largest; 0 keeps all. Top-p keeps a token if the larger weights
// come to less than p of all that are left, and always keeps the largest. Min-p keeps the weights that reach
// it. The first kept token with the largest weight / -log(1 - noise) wins, which draws each with its
// probability. A token's noise is `unit_noise` of its word in `fill_random_words`, with the token's id as the
// column.
//
// A row gets kNoToken if it has a NaN, or if its largest logit is infinite.
struct SampleTokens {
  static constexpr const char* kName = "sample tokens";
  enum Rule { kTemperature, kTopK, kTopP, kMinP, kRules };
  static constexpr int32_t kNoToken = -1;
  static constexpr float unit_noise(uint32_t word) { return (static_cast<float>(word) + 0.5F) * 0x1p-32F; }

  Tensor logits;
  Tensor rules;   // fp32 [rows, kRules]
  Tensor keys;    // int32 [rows, 2]: a RandomKey's low word, then its high word
  Tensor tokens;  // int32 [rows]

  Work work() const;
};

// Each row's largest logits, in falling order, and their tokens. Of equal logits, the lower token comes
// first.
struct TopTokens {
  static constexpr const char* kName = "top tokens";
  Tensor logits;
  Tensor tokens;  // int32 [rows, count], where count is at most the vocabulary
  Tensor values;  // fp32 [rows, count]

  Work work() const;
};

}  // namespace braid::kernel
