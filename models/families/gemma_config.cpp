#include "models/families/gemma_config.h"

namespace braid::families {

LlamaDefaults gemma_defaults(int64_t vocabulary_size, int64_t max_positions) {
  return {.vocabulary_size = vocabulary_size,
          .max_positions = max_positions,
          .head_size = 256,
          .key_heads = 4,
          .layers = 26,
          .hidden_size = 2304,
          .heads = 8,
          .ffn_size = 9216,
          .tied_output = true,
          .rope = std::nullopt};
}

void read_gemma_config(const Json& file, const LlamaDefaults& defaults, GptShape& model) {
  read_llama_config(file, defaults, model);
  read_attention_bias(file, model);
  // Gemma 4's "vision" lets only a picture's tokens look ahead.
  if (file.value("use_bidirectional_attention", Json()) != "vision")
    require_setting(file, "use_bidirectional_attention", false);
  model.activation.kind = read_activation(file, "hidden_activation", "gelu_pytorch_tanh");
  model.variants.norms = NormPlacement::Both;
  model.variants.scales_embeddings = true;
}

Json write_gemma_config(const GptConfig& config) {
  Json file = write_llama_config(config);
  file.erase("hidden_act");
  file["hidden_activation"] = config.activation.kind == ActivationKind::GeluTanh
                                  ? "gelu_pytorch_tanh"
                                  : activation_name(config.activation.kind);
  file["attention_bias"] = config.bias;
  file["final_logit_softcapping"] = write_cap(config.variants.logit_cap);
  write_windowed_layers(config, file);
  return file;
}

double read_cap(const Json& file, const char* key, double usual) {
  if (!file.contains(key)) return usual;
  return file[key].is_null() ? 0 : read_positive(file, key, 0);
}

Json write_cap(double cap) { return cap > 0 ? Json(cap) : Json(); }

}  // namespace braid::families
