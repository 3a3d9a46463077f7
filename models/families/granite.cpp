// Granite: Llama with a constant factor on the embeddings, the scores, each residual branch and the logits.
#include "models/families/llama_config.h"

namespace braid::families {
namespace {

class Granite final : public DecoderFamily {
 public:
  Granite() : DecoderFamily("granite", "GraniteForCausalLM") {}

  LayerRecipe layer(const Model& /*model*/, int64_t /*index*/) const override {
    return {{"input_layernorm", block<SelfAttention>("self_attn")},
            {"post_attention_layernorm", block<Mlp>("mlp")}};
  }

  void read(const Json& file, Model& model) const override {
    read_llama_config(file, {.ffn_size = 11008}, model.config);
    read_attention_bias(file, model.config);
    model.config.mlp_bias = read_flag(file, "mlp_bias", false);
    LayerVariants& variants = model.config.variants;
    variants.embedding_factor = read_positive(file, "embedding_multiplier", 1);
    variants.score_scale = read_positive(file, "attention_multiplier", 1);
    variants.branch_factor = read_positive(file, "residual_multiplier", 1);
    variants.logit_divisor = read_positive(file, "logits_scaling", 1);
  }

  Json write(const Model& model) const override {
    const LayerVariants& variants = model.config.variants;
    Json file = write_llama_config(model.config);
    file.update({{"attention_bias", model.config.bias},
                 {"mlp_bias", model.config.has_mlp_bias()},
                 {"embedding_multiplier", variants.embedding_factor},
                 {"attention_multiplier", variants.score_scale.value_or(1)},
                 {"residual_multiplier", variants.branch_factor},
                 {"logits_scaling", variants.logit_divisor}});
    return file;
  }
};

}  // namespace

const ModelFamily& granite() { return instance<Granite>(); }

}  // namespace braid::families
