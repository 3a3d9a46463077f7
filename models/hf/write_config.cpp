#include "models/hf/write_config.h"

#include <array>

#include "megatron_core/io/json.h"

namespace braid::hf {
namespace {

// 1e-5F as the double 1e-5, not 9.99999974e-6.
double as_written(float value) { return std::stod(fmt::format("{}", value)); }

const char* activation_name(ActivationKind kind) {
  return kind == ActivationKind::Silu ? "silu" : kind == ActivationKind::Gelu ? "gelu" : "gelu_new";
}

Json gpt2_settings(const GptConfig& config) {
  return {{"n_layer", config.layers},
          {"n_embd", config.hidden_size},
          {"n_head", config.heads},
          {"n_inner", config.ffn_size},
          {"n_positions", config.max_positions},
          {"activation_function", activation_name(config.activation.kind)},
          {"layer_norm_epsilon", as_written(config.norm_epsilon)},
          {"embd_pdrop", as_written(config.hidden_dropout)},
          {"resid_pdrop", as_written(config.hidden_dropout)},
          {"attn_pdrop", as_written(config.attention_dropout)}};
}

Json llama_settings(const StoredModel& model) {
  const GptConfig& config = model.config;
  Json settings{{"num_hidden_layers", config.layers},
                {"hidden_size", config.hidden_size},
                {"num_attention_heads", config.heads},
                {"num_key_value_heads", config.key_heads},
                {"head_dim", config.head_size},
                {"intermediate_size", config.ffn_size},
                {"max_position_embeddings", config.max_positions},
                {"hidden_act", activation_name(config.activation.kind)},
                {"rms_norm_eps", as_written(config.norm_epsilon)},
                {"attention_dropout", as_written(config.attention_dropout)},
                {"rope_theta", config.rotary.base},
                {"rope_parameters", {{"rope_type", "default"}, {"rope_theta", config.rotary.base}}}};
  if (model.family != Family::Qwen2) settings["attention_bias"] = config.bias;
  if (model.family == Family::Llama) settings["mlp_bias"] = config.has_mlp_bias();
  return settings;
}

// braid's own type lists its architecture under the keys of a braid config.
Json braid_settings(GptConfig config) {
  config::Schema schema;
  config.declare_architecture(config::Section(schema));
  Json architecture;
  for (const config::Key& key : schema.keys()) {
    const std::string text = key.write().describe();
    architecture[key.path] = key.choices.empty() ? Json::parse(text) : Json(text);
  }
  return {{"architecture", architecture}};
}

}  // namespace

void write_config(const std::string& folder, const StoredModel& model, StoredType type,
                  int32_t end_of_document) {
  constexpr std::array kTypeNames{"float32", "bfloat16", "float16"};
  Json settings = model.family == Family::Gpt2    ? gpt2_settings(model.config)
                  : model.family == Family::Braid ? braid_settings(model.config)
                                                  : llama_settings(model);
  settings["model_type"] = names_of(model.family).model_type;
  settings["architectures"] = Json::array({names_of(model.family).architecture});
  settings["vocab_size"] = model.config.vocabulary_size;
  settings["tie_word_embeddings"] = model.config.tied_output;
  settings["dtype"] = settings["torch_dtype"] = kTypeNames[static_cast<size_t>(type)];
  settings["bos_token_id"] = settings["eos_token_id"] = end_of_document;
  save_json(folder + "/config.json", settings);
}

}  // namespace braid::hf
