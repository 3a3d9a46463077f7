// Llama 1 to 3, and other models whose model_type is `llama`, such as SmolLM2.
#include "models/families/llama_config.h"

namespace braid::families {
namespace {

class Llama final : public DecoderFamily {
 public:
  Llama() : DecoderFamily("llama", "LlamaForCausalLM") {}

  LayerRecipe layer(const Model& /*model*/, int64_t /*index*/) const override {
    return {{"input_layernorm", block<SelfAttention>("self_attn")},
            {"post_attention_layernorm", block<Mlp>("mlp")}};
  }

  void read(const Json& file, Model& model) const override {
    read_llama_config(file, {}, model.config);
    read_attention_bias(file, model.config);
    model.config.mlp_bias = read_flag(file, "mlp_bias", false);
  }

  Json write(const Model& model) const override {
    Json file = write_llama_config(model.config);
    file["attention_bias"] = model.config.bias;
    file["mlp_bias"] = model.config.has_mlp_bias();
    return file;
  }

  std::optional<GptConfig> holds(const GptConfig& trained) const override {
    return trained.qk_norm || trained.hidden_size % trained.heads != 0 ? std::nullopt
                                                                       : as_llama_config(trained);
  }
};

}  // namespace

const ModelFamily& llama() { return instance<Llama>(); }

}  // namespace braid::families
