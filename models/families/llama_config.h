// The part of config.json that Llama shares with its descendants: RMSNorm, RoPE, a gated MLP and grouped
// heads.
#pragma once

#include "models/families/decoder_family.h"

namespace braid::families {

// What transformers assumes where a family's config.json is silent.
struct LlamaDefaults {
  int64_t vocabulary_size = 32000;
  int64_t max_positions = 2048;
  std::optional<int64_t> head_size;  // without one, hidden_size / heads
  std::optional<int64_t> key_heads;  // for an absent setting; a null one always means one for each query head
};

// Leaves the model without biases.
void read_llama_config(const Json& file, const LlamaDefaults& defaults, GptShape& model);
Json write_llama_config(const GptConfig& config);

// The `sliding_window` of a model that uses one.
std::optional<int64_t> read_window(const Json& file);
// The same for Qwen, whose window is off by default, and may be for some layers only.
std::optional<int64_t> read_qwen_window(const Json& file, int64_t layers);

// ModelFamily::holds, as far as the shared part goes. Its one `attention_bias` covers all four projections.
std::optional<GptConfig> as_llama_config(const GptConfig& trained);

}  // namespace braid::families
