#include "models/hf/write_config.h"

#include <array>

#include "megatron_core/io/json.h"
#include "models/stored_settings.h"

namespace braid::hf {
namespace {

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

// Version 5's form. Version 4 has the same object, without theta, as rope_scaling.
Json rope_settings(const RotaryConfig& rotary) {
  Json rope{{"rope_type", "default"}, {"rope_theta", rotary.base}};
  if (rotary.linear_factor != 1) rope.update({{"rope_type", "linear"}, {"factor", rotary.linear_factor}});
  if (!rotary.llama3.on) return rope;
  rope.update({{"rope_type", "llama3"},
               {"factor", rotary.llama3.factor},
               {"low_freq_factor", rotary.llama3.low_frequency_factor},
               {"high_freq_factor", rotary.llama3.high_frequency_factor},
               {"original_max_position_embeddings", rotary.llama3.original_length}});
  return rope;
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
                {"rope_parameters", rope_settings(config.rotary)}};
  if (Json scaling = settings["rope_parameters"]; scaling["rope_type"] != "default") {
    scaling.erase("rope_theta");
    settings["rope_scaling"] = scaling;
  }
  if (model.family == Family::Llama || model.family == Family::Qwen3)
    settings["attention_bias"] = config.bias;
  if (model.family == Family::Llama) settings["mlp_bias"] = config.has_mlp_bias();
  return settings;
}

Json settings_of(const StoredModel& model) {
  Json settings = model.family == Family::Gpt2 ? gpt2_settings(model.config)
                  : model.family == Family::Braid
                      ? Json{{"architecture", settings_as_json<GptShape>(model.config)}}
                      : llama_settings(model);
  settings["model_type"] = names_of(model.family).model_type;
  settings["architectures"] = Json::array({names_of(model.family).architecture});
  settings["vocab_size"] = model.config.vocabulary_size;
  settings["tie_word_embeddings"] = model.config.tied_output;
  return settings;
}

}  // namespace

void write_config(const std::string& folder, const StoredModel& model, StoredType type,
                  const Tokenizer& tokenizer) {
  constexpr std::array kTypeNames{"float32", "bfloat16", "float16"};
  const auto id = [](std::optional<int32_t> token) { return token ? Json(*token) : Json(); };
  Json settings = settings_of(model);
  settings["bos_token_id"] = id(tokenizer.parts().bos);
  settings["eos_token_id"] = id(tokenizer.parts().eos);
  Json original = Json::parse(model.original_config.value_or("{}"));
  for (const char* stale : {"architecture", "architectures", "rope_scaling", "rope_parameters",
                            "transformers_version", "_name_or_path"})
    original.erase(stale);
  settings.update(original);
  settings["tie_word_embeddings"] = model.config.tied_output;  // merging an adapter may have untied them
  settings["dtype"] = settings["torch_dtype"] = kTypeNames[static_cast<size_t>(type)];
  save_json(folder + "/config.json", settings);

  const Json tokens{{"bos_token_id", settings["bos_token_id"]}, {"eos_token_id", settings["eos_token_id"]}};
  save_json(folder + "/generation_config.json",
            model.generation_config ? Json::parse(*model.generation_config) : tokens);
}

std::optional<std::string> first_difference(const StoredModel& a, const StoredModel& b) {
  const auto architecture = [](const StoredModel& model) {
    GptConfig config{static_cast<const GptShape&>(model.config)};
    if (config.positions == PositionKind::Rotary) config.max_positions = 1;  // it then shapes no tensor
    return settings_of({model.family, config}).flatten();
  };
  const Json first = architecture(a);
  const Json second = architecture(b);
  for (const auto& item : first.items()) {
    const Json other = second.value(item.key(), Json());
    if (item.value() != other)
      return fmt::format("{} is {}, not {}", item.key().substr(1), item.value().dump(), other.dump());
  }
  return std::nullopt;
}

}  // namespace braid::hf
