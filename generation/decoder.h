// Extending many prompts a token at a time, on one rank. A prompt that has ended gives its place in the batch
// to the next, and no prompt's tokens depend on the others but for rounding.
#pragma once

#include "generation/sampling.h"
#include "megatron_core/module/logical.h"
#include "models/stage.h"

namespace braid {

struct Request {
  std::vector<int32_t> prompt;
  int64_t most_tokens = 0;
  std::span<const int32_t> stop_tokens;
  int64_t number = 0;  // with the seed, it decides what is sampled; the request's place in a batch does not
};

struct Decoding {
  enum class End { Stop, MostTokens, LastPosition };

  Sampling sampling;
  uint64_t seed = 0;
  int64_t batch_size = 64;
  // Both take the request's index. `on_token` never gets a stop token.
  std::function<void(size_t, int32_t token)> on_token;
  std::function<void(size_t, End)> on_end;
};

// Loads the model on this one rank, and extends each prompt. `options` has the passes' type.
void decode(const StageRecipe& recipe, const WeightSource& weights, const RankContext& context,
            const PassOptions& options, std::span<const Request> requests, const Decoding& decoding);

}  // namespace braid
