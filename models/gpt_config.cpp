#include "models/gpt_config.h"

namespace braid {

using config::conflict;
using config::OnResume;

void GptShape::declare(const config::Section& model) {
  declare_sizes(model);
  declare_blocks(model);
}

void GptShape::declare_blocks(const config::Section& model) {
  const config::Section fixed = model.on_resume(OnResume::SameModel);
  fixed.choice("normalization", norm, {{"layernorm", NormKind::Layer}, {"rmsnorm", NormKind::RootMeanSquare}},
               "The kind of every norm.");
  fixed.key("layernorm_epsilon", norm_epsilon, "Added to the variance in every norm.").at_least(1e-30);
  fixed.key("qk_layernorm", qk_norm, "Normalize each query and key head.");
  fixed.choice("activation", activation,
               {{"gelu", {ActivationKind::Gelu, false}},
                {"openai_gelu", {ActivationKind::GeluTanh, false}},
                {"swiglu", {ActivationKind::Silu, true}},
                {"fast-swiglu", {ActivationKind::Silu, true}},
                {"geglu", {ActivationKind::Gelu, true}},
                {"fast-geglu", {ActivationKind::Gelu, true}},
                {"openai_geglu", {ActivationKind::GeluTanh, true}},
                {"silu", {ActivationKind::Silu, false}}},
               "The MLP's activation. gelu is the exact form, and openai_gelu GPT-2's tanh form.");
  fixed.key("openai_gelu", openai_gelu, "Turn activation gelu into openai_gelu.")
      .unused_if([this] { return activation != ActivationChoice{ActivationKind::GeluTanh}; },
                 "the activation is not gelu");
  fixed.choice("position_embedding_type", positions,
               {{"learned_absolute", PositionKind::Learned}, {"rope", PositionKind::Rotary}},
               "How positions are encoded: a learned table, or RoPE.");

  const config::Section rope =
      fixed.unused_if([this] { return positions != PositionKind::Rotary; }, "positions are learned");
  rope.key("rotary_base", rotary.base, "RoPE's base, theta.").at_least(1);
  rope.key("rotary_percentage", rotary.percentage, "The fraction of each head that RoPE turns.").at_least(0);
  rope.key("seq_len_interpolation_factor", rotary.linear_factor,
           "Linear RoPE scaling: positions are divided by this.")
      .at_least(1e-3)
      .below(1e6);
  rope.key(
      "scale_positional_embedding", rotary.llama3.on,
      "Llama 3's RoPE scaling, set by scale_factor, low_freq_factor, high_freq_factor and old_context_len.");
  Llama3Scaling& llama3 = rotary.llama3;
  const config::Section scaling =
      fixed.unused_if([&llama3] { return !llama3.on; }, "scale_positional_embedding is off");
  scaling.key("scale_factor", llama3.factor, "Llama 3's RoPE scaling divides the low frequencies by this.")
      .at_least(1e-3);
  scaling
      .key("low_freq_factor", llama3.low_frequency_factor,
           "RoPE frequencies with fewer turns than this in old_context_len are scaled fully.")
      .at_least(0);
  scaling
      .key("high_freq_factor", llama3.high_frequency_factor,
           "RoPE frequencies with more turns than this in old_context_len are not scaled.")
      .at_least(0);
  scaling.key("old_context_len", llama3.original_length, "The context length before Llama 3's RoPE scaling.")
      .at_least(1)
      .below(kSizeLimit);

  fixed.key("share_embeddings_and_output_weights", tied_output, "Use the embedding as the output layer.");
  fixed.key("bias", bias, "Biases in linear layers and LayerNorms.");
  fixed.key("qkv_bias", qkv_bias, "Biases on the Q, K and V projections. Default: as bias.");
  fixed.key("mlp_bias", mlp_bias, "Biases in the MLP. Default: as bias.");
}

void GptConfig::declare(const config::Section& model, const config::Section& blocks,
                        const config::Condition& is_restored) {
  declare_sizes(model);
  declare_blocks(blocks);
  const auto dropout = [&](const char* name, float& field, const char* help) {
    blocks.key(name, field, help).on_resume(OnResume::Applies).at_least(0).below(1);
  };
  dropout("hidden_dropout", hidden_dropout,
          "Dropout on the embeddings, and on each branch before its residual sum.");
  dropout("attention_dropout", attention_dropout, "Dropout on attention probabilities.");
  dropout("ffn_dropout", ffn_dropout, "Dropout after the MLP's activation.");
  model.key("init_method_std", init_deviation, "Standard deviation of new weights.")
      .on_resume(OnResume::Applies)
      .unused_if(is_restored, "the weights are restored")
      .at_least(0);
  blocks
      .key("use_scaled_init_method", scaled_init,
           "Divide init_method_std by sqrt(2 num_layers) for each layer's two output projections.")
      .on_resume(OnResume::Applies)
      .unused_if(is_restored, "the weights are restored");
}

void GptShape::resolve(int64_t sequence_length, int64_t tokenizer_size) {
  resolve_sizes(sequence_length, tokenizer_size);
  if (openai_gelu && activation == ActivationChoice{}) activation.kind = ActivationKind::GeluTanh;
  if (rotary.llama3.on && rotary.llama3.high_frequency_factor <= rotary.llama3.low_frequency_factor) {
    conflict({"model.low_freq_factor", "model.high_freq_factor"},
             "high_freq_factor must be above low_freq_factor");
  }
  if (positions == PositionKind::Rotary &&
      (rotary.percentage > 1 || rotary_width() < 2 || rotary_width() % 2 != 0)) {
    conflict({"model.rotary_percentage", "model.kv_channels"},
             "RoPE turns pairs of features, so it cannot turn {} of a head's {}", rotary_width(), head_size);
  }
}

double GptShape::layer_cost(int64_t sequence_length) const {
  const auto width = static_cast<double>(hidden_size);
  const double projections = width * static_cast<double>(2 * (heads + key_heads) * head_size);
  const double mlp = width * static_cast<double>((activation.gated ? 3 : 2) * ffn_size);
  const double scores = static_cast<double>(heads * head_size) * static_cast<double>(sequence_length);
  return projections + mlp + scores;
}

}  // namespace braid
