// Phi-3 and Phi-4: Llama with fused weights in its files, RoPE on a part of each head, and often LongRoPE.
#include "models/families/llama_config.h"
#include "models/settings/context_overrides.h"

namespace braid::families {
namespace {

double implied_amplitude(const GptShape& model) {
  const int64_t original = model.rotary.longrope.original_length;
  return longrope_amplitude(static_cast<double>(model.max_positions) / static_cast<double>(original),
                            original);
}

class Phi3 final : public DecoderFamily {
 public:
  Phi3() : DecoderFamily("phi3", "Phi3ForCausalLM") {}

  LayerRecipe layer(const Model& /*model*/, int64_t /*index*/) const override {
    return {{"input_layernorm", block<SelfAttention>("self_attn")},
            {"post_attention_layernorm", block<Mlp>("mlp")}};
  }

  void read(const Json& given, Model& model) const override {
    Json file = given;
    file.emplace("original_max_position_embeddings", 4096);
    for (const char* form :
         {"rope_scaling", "rope_parameters"}) {  // early files have other names for LongRoPE
      const Json rope = file.value(form, Json());
      const auto type = get_or(rope, "rope_type", get_or<std::string>(rope, "type", ""));
      if (type == "su" || type == "yarn") file[form]["rope_type"] = "longrope";
    }
    read_llama_config(file,
                      {.vocabulary_size = 32064,
                       .max_positions = 4096,
                       .hidden_size = 3072,
                       .ffn_size = 8192,
                       .norm_epsilon = 1e-5,
                       .rope = RopeDefaults{.fraction = 1}},
                      model.config);
    read_window(file, {}, {}, model.config);
  }

  Json write(const Model& model) const override {
    const RotaryConfig& rotary = model.config.rotary;
    if (rotary.scalings() > 0 && !rotary.longrope.is_on()) refuse("phi3 has no scaling of RoPE but LongRoPE");
    Json file = write_llama_config(model.config);
    // For this family, transformers 4 loads only a rope_scaling of exactly these three settings.
    if (rotary.longrope.is_on() && rotary.amplitude_or_default() == implied_amplitude(model.config)) {
      file["rope_scaling"] = {{"type", "longrope"},
                              {"short_factor", rotary.longrope.short_factors},
                              {"long_factor", rotary.longrope.long_factors}};
    }
    write_window(model.config, file);
    return file;
  }

  // The lengths determine LongRoPE's factor on cosines and sines, unless a key sets it.
  void fit_overrides(const Model& restored, Json& keys) const override {
    Model changed = restored;
    override_context(changed, keys);
    const GptConfig &before = restored.config, &after = changed.config;
    const bool is_implied =
        !before.rotary.longrope.is_on() || before.rotary.amplitude == implied_amplitude(before);
    if (after.rotary.longrope.is_on() && is_implied &&
        after.rotary.amplitude_or_default() != implied_amplitude(after))
      keys.emplace("rotary_attention_factor", implied_amplitude(after));
  }

  TensorNames tensor_names() const override {
    TensorNames names = DecoderFamily::tensor_names();
    names.renamings = {{".q_proj", ".qkv_proj"},
                       {".k_proj", ".qkv_proj"},
                       {".v_proj", ".qkv_proj"},
                       {".gate_proj", ".gate_up_proj"},
                       {".up_proj", ".gate_up_proj"}};
    return names;
  }
};

}  // namespace

const ModelFamily& phi3() { return instance<Phi3>(); }

}  // namespace braid::families
