// One sequence that a model extends a token at a time, on one rank.
#pragma once

#include "megatron_core/autograd/key_value_cache.h"
#include "megatron_core/module/logical.h"
#include "megatron_core/module/module.h"
#include "training/config/run_config.h"

namespace braid {

// A whole model, ready to run.
struct Generator {
  Module& model;
  Device& device;
  DType type;
};

// Loads the config's model on a single rank, whatever the config's layout.
void with_generator(RunConfig config, const WeightSource& weights,
                    const std::function<void(const Generator&)>& body);

class Decoder {
 public:
  Decoder(const Generator& generator, std::vector<int32_t> prompt)
      : generator_(generator), fresh_(std::move(prompt)) {}

  int64_t length() const { return seen_ + std::ssize(fresh_); }
  // The logits for the next token. Call this once, and then `append` the chosen token.
  std::vector<float> logits();
  void append(int32_t token) { fresh_.push_back(token); }

 private:
  const Generator& generator_;
  KeyValueCache cache_;
  int64_t seen_ = 0;  // the tokens that the cache holds
  std::vector<int32_t> fresh_;
};

}  // namespace braid
