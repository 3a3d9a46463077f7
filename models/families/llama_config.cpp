#include "models/families/llama_config.h"

namespace braid::families {

void read_llama_config(const Json& file, const LlamaDefaults& defaults, GptShape& model) {
  model.layers = read_size(file, "num_hidden_layers", 32, ModelShape::kCountLimit);
  model.hidden_size = read_size(file, "hidden_size", 4096);
  model.heads = read_size(file, "num_attention_heads", 32, ModelShape::kCountLimit);
  model.key_heads = read_size(
      file, "num_key_value_heads",
      file.contains("num_key_value_heads") ? model.heads : defaults.key_heads.value_or(model.heads));
  model.head_size = read_size(file, "head_dim", defaults.head_size.value_or(model.hidden_size / model.heads));
  model.ffn_size = read_size(file, "intermediate_size", 0);
  model.max_positions = read_size(file, "max_position_embeddings", defaults.max_positions);
  model.vocabulary_size = read_size(file, "vocab_size", defaults.vocabulary_size);
  model.norm = NormKind::RootMeanSquare;
  model.norm_epsilon = static_cast<float>(read_positive(file, "rms_norm_eps", 1e-6));
  model.activation = {read_activation(file, "hidden_act", "silu"), true};
  model.positions = PositionKind::Rotary;
  model.rotary = read_rotary(file);
  model.tied_output = get_or(file, "tie_word_embeddings", false);
  model.qkv_bias = model.mlp_bias = model.bias = false;
  require_setting(file, "rope_interleaved", false);
}

Json write_llama_config(const GptConfig& config) {
  Json file{{"num_hidden_layers", config.layers},
            {"hidden_size", config.hidden_size},
            {"num_attention_heads", config.heads},
            {"num_key_value_heads", config.key_heads},
            {"head_dim", config.head_size},
            {"intermediate_size", config.ffn_size},
            {"max_position_embeddings", config.max_positions},
            {"hidden_act", activation_name(config.activation.kind)},
            {"rms_norm_eps", as_written(config.norm_epsilon)},
            {"attention_dropout", as_written(config.attention_dropout)}};
  write_rotary(config.rotary, file);
  return file;
}

std::optional<int64_t> read_window(const Json& file) {
  return file.contains("sliding_window") ? get_optional<int64_t>(file, "sliding_window") : 4096;
}

std::optional<int64_t> read_qwen_window(const Json& file, int64_t layers) {
  if (!get_or(file, "use_sliding_window", false)) return std::nullopt;
  const Json types = file.value("layer_types", Json());
  const bool is_used = types.is_null()
                           ? get_or<int64_t>(file, "max_window_layers", 28) < layers
                           : std::find(types.begin(), types.end(), "sliding_attention") != types.end();
  return is_used ? read_window(file) : std::nullopt;
}

std::optional<GptConfig> as_llama_config(const GptConfig& trained) {
  const bool has_two_scalings = trained.rotary.llama3.on && trained.rotary.linear_factor != 1;
  if (trained.norm != NormKind::RootMeanSquare || trained.positions != PositionKind::Rotary ||
      trained.rotary_width() != trained.head_size || !trained.activation.gated || has_two_scalings) {
    return std::nullopt;
  }
  GptConfig stored = trained;
  stored.mlp_bias = trained.has_mlp_bias();
  stored.qkv_bias = stored.bias = trained.bias || trained.has_qkv_bias();
  return stored;
}

}  // namespace braid::families
