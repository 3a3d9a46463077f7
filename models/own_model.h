// A model that a program defines for itself, in place of braid's built-in families. The program's commands
// can train, restore, adapt, evaluate and export the model, and generate text from it.
#pragma once

#include <functional>
#include <map>

#include "models/architecture.h"
#include "parallel/rank_context.h"

namespace braid {

using OwnOptions = std::map<std::string, double>;

// The model's sizes and options, from the config's `model` section or a restored model's config.json. Sizes
// that the config leaves open have been derived.
struct ModelSettings {
  int64_t layers = 0;  // num_layers
  int64_t hidden_size = 0;
  int64_t heads = 0;            // num_attention_heads
  int64_t key_heads = 0;        // num_query_groups, which the tensor ranks divide
  int64_t head_size = 0;        // kv_channels
  int64_t ffn_size = 0;         // ffn_hidden_size
  int64_t vocabulary_size = 0;  // the tokenizer's, or override_vocab_size
  int64_t max_positions = 0;    // max_position_embeddings
  float init_deviation = 0;     // init_method_std
  OwnOptions options;
};

struct OwnModel {
  std::string name;    // the program's name, and the model_type in final/config.json
  OwnOptions options;  // further config keys, model.own.NAME, with their defaults
  // `make` is called on each rank, and at times just to list the model's tensors. `groups` outlives the
  // Architecture that it returns.
  std::function<std::unique_ptr<Architecture>(const ModelSettings& settings, const RankGroups& groups)> make;
};

}  // namespace braid
