// The settings of the shared blocks, under NeMo's key names. For a model from scratch the run's config sets
// them; for a restored model its family reads them from config.json.
#pragma once

#include "megatron_core/backend/operations.h"
#include "models/model_shape.h"

namespace braid {

enum class PositionKind { Learned, Rotary };

struct ActivationChoice {
  ActivationKind kind = ActivationKind::Gelu;
  bool gated = false;

  bool operator==(const ActivationChoice&) const = default;
};

// Llama 3's RoPE scaling: it lowers the frequencies whose wavelengths are long compared with the original
// context, and leaves the high frequencies alone.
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

// The architecture: every setting that a model's files determine.
struct GptShape : ModelShape {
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
  void declare_blocks(const config::Section& model);

  bool has_qkv_bias() const { return qkv_bias.value_or(bias); }
  bool has_mlp_bias() const { return mlp_bias.value_or(bias); }
  int64_t rotary_width() const {
    return static_cast<int64_t>(static_cast<double>(head_size) * rotary.percentage);
  }
  // The multiplications per token in one layer. Pipeline stages are balanced by this cost.
  double layer_cost(int64_t sequence_length) const;
};

// The architecture, and the settings that each run chooses for itself: dropout and initialization.
struct GptConfig : GptShape {
  float hidden_dropout = 0;
  float attention_dropout = 0;
  float ffn_dropout = 0;
  float init_deviation = 0.02F;
  bool scaled_init = true;

  // Declares the sizes and init_method_std in `model`, and the keys that only the shared blocks read in
  // `blocks`. Both sections have one path, but a family may mark the keys in `blocks` as having no effect.
  void declare(const config::Section& model, const config::Section& blocks,
               const config::Condition& is_restored);
};

}  // namespace braid
