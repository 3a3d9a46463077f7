// The settings of config.json that Llama shares with its descendants: RMSNorm, RoPE, a gated MLP and
// grouped-query attention.
#pragma once

#include "models/families/decoder_family.h"

namespace braid::families {

// What transformers assumes where a family's config.json is silent.
struct LlamaDefaults {
  int64_t vocabulary_size = 32000;
  int64_t max_positions = 2048;
  std::optional<int64_t> head_size;  // if unset, hidden_size / heads
  // The default for an absent num_key_value_heads. A null setting always means one for each query head.
  std::optional<int64_t> key_heads;
};

// Reads the shared settings and turns all biases off. A family that has biases turns them on afterwards.
void read_llama_config(const Json& file, const LlamaDefaults& defaults, GptShape& model);
Json write_llama_config(const GptConfig& config);

// The `sliding_window` of a model that uses one.
std::optional<int64_t> read_window(const Json& file);
// The `sliding_window` of a Qwen model, if any layer uses it. Qwen's window is off by default.
std::optional<int64_t> read_qwen_window(const Json& file, int64_t layers);

// The checks of ModelFamily::holds that Llama's descendants share. Their config.json has one `attention_bias`
// for all four attention projections, so the result has biases on all four or on none.
std::optional<GptConfig> as_llama_config(const GptConfig& trained);

}  // namespace braid::families
