// OLMo 2 and 3: norms on each branch's output and none on its input, and on the whole query and key
// projections. In OLMo 3, three layers of four have a window.
#include "models/families/llama_config.h"

namespace braid::families {
namespace {

class Olmo final : public DecoderFamily {
 public:
  Olmo(const char* type, const char* class_name, bool has_windows)
      : DecoderFamily(type, class_name), has_windows_(has_windows) {}

  LayerRecipe layer(const Model& /*model*/, int64_t /*index*/) const override {
    return {{"", block<SelfAttention>("self_attn"), "post_attention_layernorm"},
            {"", block<Mlp>("mlp"), "post_feedforward_layernorm"}};
  }

  void read(const Json& file, Model& model) const override {
    constexpr double kOlmo3Base = 500'000;
    GptConfig& config = model.config;
    LlamaDefaults defaults{.vocabulary_size = 50304, .ffn_size = 11008, .norm_epsilon = 1e-5};
    if (has_windows_) defaults.rope.reset();
    read_llama_config(file, defaults, config);
    read_attention_bias(file, config);
    config.variants.norms = NormPlacement::After;
    config.variants.norms_whole_qk = true;
    if (!has_windows_) return;
    read_windowed_layers(file, 4096, [](int64_t layer) { return (layer + 1) % 4 != 0; }, config);
    read_rotary_by_layer_type(file, {{"rope_theta", kOlmo3Base}}, kOlmo3Base, config);
  }

  Json write(const Model& model) const override {
    Json file = write_llama_config(model.config);
    file["attention_bias"] = model.config.bias;
    if (!has_windows_) {
      // For OLMo 2, transformers 4 loads only this spelling.
      if (const RotaryConfig& rotary = model.config.rotary;
          rotary.linear_factor != 1 && rotary.scalings() == 1)
        file["rope_scaling"] = {{"type", "linear"}, {"factor", rotary.linear_factor}};
      return file;
    }
    write_windowed_layers(model.config, file);
    write_rotary_by_layer_type(model.config, file);
    return file;
  }

  // transformers 4 gives all of OLMo 3's layers the one rope_theta.
  void fit_overrides(const Model& restored, Json& keys) const override {
    if (!has_windows_ || (!keys.contains("rotary_base") && !keys.contains("rotary_local_base"))) return;
    const double base = keys.value("rotary_base", restored.config.rotary.base);
    if (restored.config.variants.local_rotary_base) keys.emplace("rotary_local_base", base);
    if (keys.value("rotary_local_base", base) != base)
      refuse(
          "transformers 4 has one RoPE base for all layers of olmo3, so rotary_local_base cannot differ from "
          "rotary_base; set rotary_base alone");
  }

 private:
  bool has_windows_;
};

}  // namespace

const ModelFamily& olmo2() {
  static const Olmo family("olmo2", "Olmo2ForCausalLM", false);
  return family;
}

const ModelFamily& olmo3() {
  static const Olmo family("olmo3", "Olmo3ForCausalLM", true);
  return family;
}

}  // namespace braid::families
