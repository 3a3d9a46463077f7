// Qwen3: Llama with a norm on each query and key head.
#include "models/families/llama_config.h"

namespace braid::families {
namespace {

class Qwen3 final : public DecoderFamily {
 public:
  Qwen3() : DecoderFamily("qwen3", "Qwen3ForCausalLM") {}

  LayerRecipe layer(const Model& /*model*/, int64_t /*index*/) const override {
    return {{"input_layernorm", block<SelfAttention>("self_attn")},
            {"post_attention_layernorm", block<Mlp>("mlp")}};
  }

  void read(const Json& file, Model& model) const override {
    read_llama_config(file, {.vocabulary_size = 151936, .max_positions = 32768, .head_size = 128},
                      model.config);
    model.config.qk_norm = true;
    read_attention_bias(file, model.config);
    read_qwen_window(file, model.config);
  }

  Json write(const Model& model) const override {
    Json file = write_llama_config(model.config);
    file["attention_bias"] = model.config.bias;
    write_qwen_window(model.config, file);
    return file;
  }

  std::optional<GptConfig> holds(const GptConfig& trained) const override {
    return trained.qk_norm && !trained.has_mlp_bias() ? as_llama_config(trained) : std::nullopt;
  }
};

}  // namespace

const ModelFamily& qwen3() { return instance<Qwen3>(); }

}  // namespace braid::families
