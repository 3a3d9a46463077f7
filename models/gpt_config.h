// The architecture settings. One GPT covers the GPT-2 and Llama families.
#pragma once

#include "megatron_core/backend/operations.h"
#include "megatron_core/config/schema.h"

namespace braid {

inline constexpr const char* kTokenEmbedding = "model.embed_tokens.weight";

enum class PositionKind { Learned, Rotary };

struct ActivationChoice {
  ActivationKind kind = ActivationKind::Gelu;
  bool gated = false;

  bool operator==(const ActivationChoice&) const = default;
};

// Llama 3 slows the waves that are long beside its original context, and leaves the short ones alone.
struct Llama3Scaling {
  bool on = false;
  double factor = 8;
  double low_frequency_factor = 1;
  double high_frequency_factor = 4;
  int64_t original_length = 8192;
};

struct RotaryConfig {
  double base = 10000;
  double percentage = 1;
  double linear_factor = 1;
  Llama3Scaling llama3;
};

// What a model's files fix. Sizes that start at 0 are derived by `resolve`.
struct GptShape {
  static constexpr int64_t kCountLimit = 10'000;  // on layers and heads
  static constexpr int64_t kSizeLimit = 1 << 24;  // keeps every product of two sizes well inside 64 bits

  int64_t layers = 12;
  int64_t hidden_size = 768;
  int64_t heads = 12;
  int64_t key_heads = 0;
  int64_t head_size = 0;
  int64_t ffn_size = 0;
  int64_t vocabulary_size = 0;
  int64_t max_positions = 0;

  NormKind norm = NormKind::Layer;
  float norm_epsilon = 1e-5F;
  bool qk_norm = false;
  ActivationChoice activation;
  bool openai_gelu = false;
  PositionKind positions = PositionKind::Learned;
  RotaryConfig rotary;
  bool tied_output = true;

  bool bias = true;
  std::optional<bool> qkv_bias, mlp_bias;

  void declare(const config::Section& model);
  void resolve(int64_t sequence_length, int64_t tokenizer_size);
  void check_layout(int tensor_size, int pipeline_size, int chunks) const;

  bool has_qkv_bias() const { return qkv_bias.value_or(bias); }
  bool has_mlp_bias() const { return mlp_bias.value_or(bias); }
  int64_t rotary_width() const {
    return static_cast<int64_t>(static_cast<double>(head_size) * rotary.percentage);
  }
  int64_t longest_sequence() const;
  // Each stage's layers, or under interleaving each chunk's in the model's order, balanced by multiplications
  // per token.
  std::vector<Range> stage_layers(int stages, int64_t sequence_length) const;
};

// With what a run is free to choose.
struct GptConfig : GptShape {
  float hidden_dropout = 0;
  float attention_dropout = 0;
  float ffn_dropout = 0;
  float init_deviation = 0.02F;
  bool scaled_init = true;

  void declare(const config::Section& model);
};

}  // namespace braid
