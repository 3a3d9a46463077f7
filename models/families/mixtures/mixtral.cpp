// Mixtral: Mistral with experts in every layer.
#include "models/families/llama_config.h"

namespace braid::families {
namespace {

class Mixtral final : public DecoderFamily {
 public:
  Mixtral() : DecoderFamily("mixtral", "MixtralForCausalLM") {}

  LayerRecipe layer(const Model& /*model*/, int64_t /*index*/) const override {
    return {{"input_layernorm", block<SelfAttention>("self_attn")},
            {"post_attention_layernorm", block<Mixture>("mlp")}};
  }

  void read(const Json& file, Model& model) const override {
    read_llama_config(file,
                      {.max_positions = 131072,
                       .key_heads = 8,
                       .ffn_size = 14336,
                       .norm_epsilon = 1e-5,
                       .rope = RopeDefaults{1e6}},
                      model.config);
    read_window(file, {}, {}, model.config);
    read_experts(file, kKeys, model.config);
    require_setting(file, "router_jitter_noise", 0);
  }

  Json write(const Model& model) const override {
    Json file = write_llama_config(model.config);
    write_window(model.config, file);
    write_experts(model.config, kKeys, file);
    return file;
  }

  // The file has one width, for the experts. No layer is dense, so the MLP's width does not matter.
  std::optional<GptConfig> holds(const GptConfig& trained) const override {
    const bool routes_plainly = trained.mixture == MixtureShape{.chosen = trained.mixture.chosen};
    return routes_plainly && !trained.qk_norm && is_llama_with_experts(trained) ? std::optional(trained)
                                                                                : std::nullopt;
  }

  TensorNames tensor_names() const override {
    TensorNames names = DecoderFamily::tensor_names();
    names.renamings = {
        {".mlp.", ".block_sparse_moe."}, {"gate_proj", "w1"}, {"down_proj", "w2"}, {"up_proj", "w3"}};
    names.module_renamings = {{".block_sparse_moe.", ".mlp."}};
    return names;
  }

 private:
  static constexpr ExpertKeys kKeys{
      {"num_local_experts", 8}, {"num_experts_per_tok", 2}, {"intermediate_size", 14336}};
};

}  // namespace

const ModelFamily& mixtral() { return instance<Mixtral>(); }

}  // namespace braid::families
