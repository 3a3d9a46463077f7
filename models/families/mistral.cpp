// Mistral: Llama without biases, and by default with a sliding window.
#include "models/families/llama_config.h"

namespace braid::families {
namespace {

class Mistral final : public DecoderFamily {
 public:
  Mistral() : DecoderFamily("mistral", "MistralForCausalLM") {}

  LayerRecipe layer(const Model& /*model*/, int64_t /*index*/) const override {
    return {{"input_layernorm", block<SelfAttention>("self_attn")},
            {"post_attention_layernorm", block<Mlp>("mlp")}};
  }

  void read(const Json& file, Model& model) const override {
    read_llama_config(file, {.max_positions = 131072, .key_heads = 8}, model.config);
    // transformers loads a file with layer_types as Ministral, whose layers follow them.
    if (file.value("layer_types", Json()).is_null()) return read_window(file, 4096, {}, model.config);
    read_windowed_layers(file, 4096, nullptr, model.config);
  }

  Json write(const Model& model) const override {
    Json file = write_llama_config(model.config);
    write_window(model.config, file);
    return file;
  }

  std::optional<GptConfig> holds(const GptConfig& trained) const override {
    GptConfig unwindowed = trained;
    unwindowed.variants.window_size.clear();
    const bool is_plain =
        !trained.qk_norm && !trained.bias && !trained.has_qkv_bias() && !trained.has_mlp_bias();
    return is_plain && trained.variants.window() > 0 && as_llama_config(unwindowed) ? std::optional(trained)
                                                                                    : std::nullopt;
  }
};

}  // namespace

const ModelFamily& mistral() { return instance<Mistral>(); }

}  // namespace braid::families
