#include "models/hf/read_config.h"

#include "megatron_core/io/json.h"
#include "models/stored_settings.h"

namespace braid::hf {
namespace {

// Absent or null counts as `value`.
void require_setting(const Json& settings, const char* key, const Json& value) {
  const Json given = settings.value(key, Json());
  if (!given.is_null() && given != value)
    refuse("braid cannot honour {} = {:.80}; it can only be {}", key, given.dump(), value.dump());
}

int64_t size_of(const Json& settings, const char* key, int64_t fallback,
                int64_t limit = GptShape::kSizeLimit) {
  const int64_t size = get_or(settings, key, fallback);
  if (size < 1 || size >= limit) refuse("{} is {}, and must be from 1 to {}", key, size, limit - 1);
  return size;
}

double positive(const Json& settings, const char* key, double fallback) {
  const double value = get_or(settings, key, fallback);
  if (value <= 0) refuse("{} must be given, and be above 0", key);
  return value;
}

ActivationKind activation_of(const Json& settings, const char* key, const char* fallback) {
  const auto name = get_or<std::string>(settings, key, fallback);
  if (name == "silu" || name == "swish") return ActivationKind::Silu;
  if (name == "gelu") return ActivationKind::Gelu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast")
    return ActivationKind::GeluTanh;
  refuse("braid cannot honour {} = \"{}\"; it has silu, gelu and gelu_new", key, name);
}

void read_gpt2(const Json& settings, GptShape& model) {
  require_setting(settings, "scale_attn_weights", true);
  require_setting(settings, "scale_attn_by_inverse_layer_idx", false);
  require_setting(settings, "add_cross_attention", false);
  model.layers = size_of(settings, "n_layer", 12, GptShape::kCountLimit);
  model.hidden_size = size_of(settings, "n_embd", 768);
  model.heads = model.key_heads = size_of(settings, "n_head", 12, GptShape::kCountLimit);
  model.head_size = model.hidden_size / model.heads;
  if (model.hidden_size % model.heads != 0)
    refuse("n_head = {} does not divide n_embd = {}", model.heads, model.hidden_size);
  model.ffn_size = size_of(settings, "n_inner", 4 * model.hidden_size);
  model.max_positions = size_of(settings, "n_positions", 1024);
  model.vocabulary_size = size_of(settings, "vocab_size", 50257);
  model.norm_epsilon = static_cast<float>(positive(settings, "layer_norm_epsilon", 1e-5));
  model.activation = {activation_of(settings, "activation_function", "gelu_new"), false};
  model.tied_output = get_or(settings, "tie_word_embeddings", true);
}

// Version 4 has rope_theta and rope_scaling, and version 5 has both in rope_parameters.
RotaryConfig read_rotary(const Json& settings) {
  const Json scaling = settings.value("rope_scaling", Json());
  const Json rope = scaling.is_null() ? settings.value("rope_parameters", Json()) : scaling;
  RotaryConfig rotary{.base = positive(rope, "rope_theta", get_or(settings, "rope_theta", 10000.0))};
  const auto type = get_or(rope, "rope_type", get_or<std::string>(rope, "type", "default"));
  if (type == "default") return rotary;  // which turns whole heads, whatever partial_rotary_factor says
  for (const Json& place : {settings, rope}) require_setting(place, "partial_rotary_factor", 1.0);
  if (type == "linear") {
    rotary.linear_factor = positive(rope, "factor", 0);
  } else if (type == "llama3") {
    rotary.llama3 = {true, positive(rope, "factor", 0), positive(rope, "low_freq_factor", 0),
                     positive(rope, "high_freq_factor", 0),
                     size_of(rope, "original_max_position_embeddings", 0)};
  } else {
    refuse("braid cannot honour rope_type = \"{}\"; it has default, linear and llama3", type);
  }
  return rotary;
}

void read_llama(const Json& settings, Family family, GptShape& model) {
  const bool is_qwen = family == Family::Qwen2 || family == Family::Qwen3;
  model.layers = size_of(settings, "num_hidden_layers", 32, GptShape::kCountLimit);
  model.hidden_size = size_of(settings, "hidden_size", 4096);
  model.heads = size_of(settings, "num_attention_heads", 32, GptShape::kCountLimit);
  const bool eight_by_default = family == Family::Mistral && !settings.contains("num_key_value_heads");
  model.key_heads = size_of(settings, "num_key_value_heads", eight_by_default ? 8 : model.heads);
  model.head_size =
      size_of(settings, "head_dim", family == Family::Qwen3 ? 128 : model.hidden_size / model.heads);
  model.ffn_size = size_of(settings, "intermediate_size", 0);
  model.max_positions = size_of(settings, "max_position_embeddings",
                                family == Family::Llama ? 2048
                                : is_qwen               ? 32768
                                                        : 131072);
  model.vocabulary_size = size_of(settings, "vocab_size", is_qwen ? 151936 : 32000);
  model.norm = NormKind::RootMeanSquare;
  model.norm_epsilon = static_cast<float>(positive(settings, "rms_norm_eps", 1e-6));
  model.qk_norm = family == Family::Qwen3;
  model.activation = {activation_of(settings, "hidden_act", "silu"), true};
  model.positions = PositionKind::Rotary;
  model.rotary = read_rotary(settings);
  model.tied_output = get_or(settings, "tie_word_embeddings", false);
  model.bias =
      (family == Family::Llama || family == Family::Qwen3) && get_or(settings, "attention_bias", false);
  model.qkv_bias = model.bias || family == Family::Qwen2;
  model.mlp_bias = family == Family::Llama && get_or(settings, "mlp_bias", false);
  require_setting(settings, "rope_interleaved", false);
}

std::optional<int64_t> read_sliding_window(const Json& settings, Family family, int64_t layers) {
  bool active = family == Family::Mistral;
  if ((family == Family::Qwen2 || family == Family::Qwen3) && get_or(settings, "use_sliding_window", false)) {
    const Json types = settings.value("layer_types", Json());
    active = types.is_null() ? get_or<int64_t>(settings, "max_window_layers", 28) < layers
                             : std::find(types.begin(), types.end(), "sliding_attention") != types.end();
  }
  if (!active) return std::nullopt;
  return settings.contains("sliding_window") ? get_optional<int64_t>(settings, "sliding_window") : 4096;
}

}  // namespace

StoredModel read_config(const std::string& path) {
  const Json settings = load_json(path);
  StoredModel model{.original_config = settings.dump()};
  reading(path, [&] {
    model.family = family_named(settings.at("model_type"));
    require_setting(settings, "quantization_config", nullptr);
    const Json classes = settings.value("architectures", Json::array());
    for (const std::string name : classes) {
      if (name.ends_with("Classification") || name.ends_with("Answering"))
        refuse("braid cannot honour architectures = {}; it trains language models", name);
    }
    if (model.family == Family::Gpt2) {
      read_gpt2(settings, model.config);
    } else if (model.family == Family::Braid) {
      static_cast<GptShape&>(model.config) = settings_from_json<GptShape>(settings.at("architecture"));
    } else {
      read_llama(settings, model.family, model.config);
    }
    model.config.resolve(1, 0);
    model.sliding_window = read_sliding_window(settings, model.family, model.config.layers);
  });
  return model;
}

}  // namespace braid::hf
