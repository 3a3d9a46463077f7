// gpt-oss: attention with sinks, windowed in every other layer, and experts with biases and a clamped gate.
#include <numeric>

#include "models/families/llama_config.h"

namespace braid::families {
namespace {

class GptOss final : public DecoderFamily {
 public:
  GptOss() : DecoderFamily("gpt_oss", "GptOssForCausalLM") {}

  LayerRecipe layer(const Model& /*model*/, int64_t /*index*/) const override {
    const ExpertOptions experts{.bias = true, .activation = ActivationKind::ClampedPairs};
    return {{"input_layernorm", block<SelfAttention>("self_attn", AttentionOptions{.has_sinks = true})},
            {"post_attention_layernorm", block<Mixture>("mlp", experts)}};
  }

  void read(const Json& given, Model& model) const override {
    Json file = given;
    if (file.value("rope_scaling", Json()).is_null() && file.value("rope_parameters", Json()).is_null())
      file["rope_parameters"] = {{"rope_type", "yarn"},
                                 {"factor", 32},
                                 {"truncate", false},
                                 {"original_max_position_embeddings", 4096}};
    GptConfig& config = model.config;
    read_llama_config(file,
                      {.vocabulary_size = 201088,
                       .max_positions = 131072,
                       .head_size = 64,
                       .key_heads = 8,
                       .layers = 36,
                       .hidden_size = 2880,
                       .heads = 64,
                       .ffn_size = 2880,
                       .norm_epsilon = 1e-5,
                       .rope = RopeDefaults{150000}},
                      config);
    config.qkv_bias = config.bias = read_flag(file, "attention_bias", true);
    read_windowed_layers(file, 128, [](int64_t layer) { return layer % 2 == 0; }, config);
    read_experts(file, kKeys, config);
    require_setting(file, "swiglu_limit", kPairLimit);
  }

  Json write(const Model& model) const override {
    Json file = write_llama_config(model.config);
    file["attention_bias"] = model.config.bias;
    write_windowed_layers(model.config, file);
    write_experts(model.config, kKeys, file);
    return file;
  }

  TensorNames tensor_names() const override {
    TensorNames names = DecoderFamily::tensor_names();
    names.renamings = {{".mlp.gate.", ".mlp.router."}};
    names.stacks_experts = names.transposes_experts = true;
    return names;
  }

  // An expert's gates lie between its other features, and no tensor rank may get half of a pair.
  int64_t largest_tensor_size(const Model& model) const override {
    return std::gcd(model.config.heads, model.config.expert_size);
  }

 private:
  static constexpr ExpertKeys kKeys{
      {"num_local_experts", 128}, {"num_experts_per_tok", 4}, {"intermediate_size", 2880}};
};

}  // namespace

const ModelFamily& gpt_oss() { return instance<GptOss>(); }

}  // namespace braid::families
