// SmolLM3: Llama in which every fourth layer has no RoPE. Those layers may have a window.
#include "models/families/llama_config.h"

namespace braid::families {
namespace {

class SmolLm3 final : public DecoderFamily {
 public:
  SmolLm3() : DecoderFamily("smollm3", "SmolLM3ForCausalLM") {}

  LayerRecipe layer(const Model& /*model*/, int64_t /*index*/) const override {
    return {{"input_layernorm", block<SelfAttention>("self_attn")},
            {"post_attention_layernorm", block<Mlp>("mlp")}};
  }

  void read(const Json& file, Model& model) const override {
    GptConfig& config = model.config;
    read_llama_config(file,
                      {.vocabulary_size = 128256,
                       .max_positions = 32768,
                       .key_heads = 4,
                       .layers = 36,
                       .hidden_size = 2048,
                       .heads = 16,
                       .ffn_size = 11008,
                       .tied_output = true,
                       .rope = RopeDefaults{2e6}},
                      config);
    read_attention_bias(file, config);
    config.mlp_bias = read_flag(file, "mlp_bias", false);
    // Despite its name, no_rope_layers has a 1 for each layer that has RoPE.
    const Json has_rope = file.value("no_rope_layers", Json());
    const int64_t period = read_size(file, "no_rope_layer_interval", 4);
    LayerPattern& without = config.variants.without_rope;
    for (int64_t layer = 0; layer < config.layers; ++layer)
      without.push_back(
          (has_rope.is_null() ? (layer + 1) % period == 0 : has_rope.at(layer).get<int>() == 0) ? 1 : 0);
    const bool uses_window = read_flag(file, "use_sliding_window", false);
    read_windowed_layers(file, {}, [&](int64_t layer) { return uses_window && without[layer] == 1; }, config);
  }

  Json write(const Model& model) const override {
    const GptConfig& config = model.config;
    Json file = write_llama_config(config);
    file.update({{"attention_bias", config.bias}, {"mlp_bias", config.has_mlp_bias()}});
    for (int64_t layer = 0; layer < config.layers; ++layer)
      file["no_rope_layers"].push_back(config.rotary_of(layer) ? 1 : 0);
    write_qwen_window(config, file);
    return file;
  }
};

}  // namespace

const ModelFamily& smollm3() { return instance<SmolLm3>(); }

}  // namespace braid::families
