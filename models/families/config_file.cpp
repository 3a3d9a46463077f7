#include "models/families/config_file.h"

#include <algorithm>

namespace braid::families {

void require_setting(const Json& file, const char* key, const Json& value) {
  const Json given = file.value(key, Json());
  if (!given.is_null() && given != value)
    refuse("braid cannot honour {} = {:.80}; it can only be {}", key, given.dump(), value.dump());
}

void require_plain_decoder(const Json& file) {
  if (!read_flag(file, "is_causal", true))
    refuse("braid cannot honour is_causal = {}; its attention is causal", file["is_causal"].dump());
  require_setting(file, "is_encoder_decoder", false);
  require_setting(file, "add_cross_attention", false);
  for (const Json& layer : read_object(file, "per_layer_config")) {
    if (!layer.empty()) refuse("braid cannot honour per_layer_config; this family's layers are all alike");
  }
  if (file.value("transformers_weights", Json()) != "model.safetensors.index.json")
    require_setting(file, "transformers_weights", "model.safetensors");
}

const char* name_in(const Json& file, const char* key, const char* alias) {
  return file.value(alias, Json()).is_null() ? key : alias;
}

bool read_flag(const Json& file, const char* key, bool usual) {
  return get_or(file, key, usual && !file.contains(key));
}

int64_t read_size(const Json& file, const char* key, int64_t fallback, int64_t limit) {
  const int64_t size = get_or(file, key, fallback);
  if (size < 1 || size >= limit) refuse("{} is {}, and must be from 1 to {}", key, size, limit - 1);
  return size;
}

double read_positive(const Json& file, const char* key, double fallback) {
  const double value = get_or(file, key, fallback);
  if (value <= 0) refuse("{} must be given, and be above 0", key);
  return value;
}

Json read_object(const Json& file, const char* key, const Json& fallback) {
  Json value = file.value(key, Json());
  if (!value.is_null() && !value.is_object())
    refuse("{} is {:.80}, and must be a JSON object", key, value.dump());
  return value.is_null() ? fallback : value;
}

ActivationKind read_activation(const Json& file, const char* key, const char* fallback) {
  const auto name = get_or<std::string>(file, key, fallback);
  if (name == "silu" || name == "swish") return ActivationKind::Silu;
  if (name == "gelu") return ActivationKind::Gelu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast")
    return ActivationKind::GeluTanh;
  if (name == "relu") return ActivationKind::Relu;
  if (name == "relu2") return ActivationKind::SquaredRelu;
  refuse("braid cannot honour {} = \"{}\"; it has silu, gelu, gelu_new, relu and relu2", key, name);
}

const char* activation_name(ActivationKind kind) {
  if (kind == ActivationKind::Relu) return "relu";
  if (kind == ActivationKind::SquaredRelu) return "relu2";
  return kind == ActivationKind::Silu ? "silu" : kind == ActivationKind::Gelu ? "gelu" : "gelu_new";
}

LayerPattern read_layer_types(const Json& file, int64_t layers, const char* marked,
                              const std::function<bool(int64_t)>& by_default) {
  const Json types = file.value("layer_types", Json());
  if (!types.is_null() && (!types.is_array() || std::ssize(types) != layers))
    refuse("layer_types must have an entry for each of the {} layers", layers);
  LayerPattern pattern;
  for (int64_t layer = 0; layer < layers; ++layer) {
    if (!types.is_null() && types[layer] != marked && types[layer] != "full_attention")
      refuse("braid cannot honour the layer type {:.60}; this family has {} and full_attention",
             types[layer].dump(), marked);
    pattern.push_back((types.is_null() ? by_default(layer) : types[layer] == marked) ? 1 : 0);
  }
  return pattern;
}

Json write_layer_types(int64_t layers, const char* marked, const std::function<bool(int64_t)>& is_marked) {
  Json types = Json::array();
  for (int64_t layer = 0; layer < layers; ++layer)
    types.push_back(is_marked(layer) ? marked : "full_attention");
  return types;
}

void read_window(const Json& file, std::optional<int64_t> usual, LayerPattern layers, GptShape& model) {
  const bool has_window =
      file.contains("sliding_window") ? !file["sliding_window"].is_null() : usual.has_value();
  if (!has_window || (!layers.empty() && std::ranges::max(layers) == 0)) return;
  model.variants.window_size = {read_size(file, "sliding_window", usual.value_or(0)) - 1, 0};
  model.variants.windowed = std::move(layers);
}

void read_windowed_layers(const Json& file, std::optional<int64_t> usual,
                          const std::function<bool(int64_t)>& by_default, GptShape& model) {
  read_window(file, usual, read_layer_types(file, model.layers, "sliding_attention", by_default), model);
}

void write_window(const GptShape& model, Json& file) {
  file["sliding_window"] = model.variants.window() > 0 ? Json(model.variants.window()) : Json();
}

void write_windowed_layers(const GptShape& model, Json& file) {
  if (model.variants.window() > 0) write_window(model, file);
  file["layer_types"] = write_layer_types(model.layers, "sliding_attention",
                                          [&](int64_t layer) { return model.window_of(layer) > 0; });
}

}  // namespace braid::families
