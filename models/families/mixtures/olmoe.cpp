// OLMoE: Llama with experts in every layer, and OLMo 2's norms on the whole query and key projections.
#include "models/families/llama_config.h"

namespace braid::families {
namespace {

class Olmoe final : public DecoderFamily {
 public:
  Olmoe() : DecoderFamily("olmoe", "OlmoeForCausalLM") {}

  LayerRecipe layer(const Model& /*model*/, int64_t /*index*/) const override {
    return {{"input_layernorm", block<SelfAttention>("self_attn")},
            {"post_attention_layernorm", block<Mixture>("mlp")}};
  }

  void read(const Json& file, Model& model) const override {
    GptConfig& config = model.config;
    read_llama_config(file,
                      {.vocabulary_size = 50304,
                       .max_positions = 4096,
                       .layers = 16,
                       .hidden_size = 2048,
                       .heads = 16,
                       .ffn_size = 2048,
                       .norm_epsilon = 1e-5},
                      config);
    read_attention_bias(file, config);
    require_setting(file, "clip_qkv", nullptr);
    config.variants.norms_whole_qk = true;
    read_experts(file, kKeys, config);
    config.mixture.softmax_comes_first = !read_flag(file, "norm_topk_prob", false);
  }

  Json write(const Model& model) const override {
    Json file = write_llama_config(model.config);
    file.update({{"attention_bias", model.config.bias},
                 {"norm_topk_prob", !model.config.mixture.softmax_comes_first}});
    write_experts(model.config, kKeys, file);
    return file;
  }

 private:
  static constexpr ExpertKeys kKeys{
      {"num_experts", 64}, {"num_experts_per_tok", 8}, {"intermediate_size", 2048}};
};

}  // namespace

const ModelFamily& olmoe() { return instance<Olmoe>(); }

}  // namespace braid::families
