// GPT-2: learned positions, LayerNorm and biases everywhere. Its files stack Q, K and V, and store weights as
// [in, out].
#include "models/families/decoder_family.h"

namespace braid::families {
namespace {

class Gpt2 final : public DecoderFamily {
 public:
  Gpt2() : DecoderFamily("gpt2", "GPT2LMHeadModel") {}

  LayerRecipe layer(const Model& /*model*/, int64_t /*index*/) const override {
    return {{"input_layernorm", block<SelfAttention>("self_attn")},
            {"post_attention_layernorm", block<Mlp>("mlp")}};
  }

  void read(const Json& file, Model& model) const override {
    GptConfig& config = model.config;
    require_setting(file, "scale_attn_weights", true);
    require_setting(file, "scale_attn_by_inverse_layer_idx", false);
    require_plain_decoder(file);
    config.layers =
        read_size(file, name_in(file, "n_layer", "num_hidden_layers"), 12, ModelShape::kCountLimit);
    config.hidden_size = read_size(file, name_in(file, "n_embd", "hidden_size"), 768);
    config.heads = config.key_heads =
        read_size(file, name_in(file, "n_head", "num_attention_heads"), 12, ModelShape::kCountLimit);
    config.head_size = config.hidden_size / config.heads;
    if (config.hidden_size % config.heads != 0)
      refuse("n_head = {} does not divide n_embd = {}", config.heads, config.hidden_size);
    config.ffn_size = read_size(file, "n_inner", 4 * config.hidden_size);
    config.max_positions = read_size(file, name_in(file, "n_positions", "max_position_embeddings"), 1024);
    config.vocabulary_size = read_size(file, "vocab_size", 50257);
    config.norm_epsilon = static_cast<float>(read_positive(file, "layer_norm_epsilon", 1e-5));
    config.activation = {read_activation(file, "activation_function", "gelu_new"), false};
    config.tied_output = read_flag(file, "tie_word_embeddings", true);
  }

  Json write(const Model& model) const override {
    const GptConfig& config = model.config;
    return {{"n_layer", config.layers},
            {"n_embd", config.hidden_size},
            {"n_head", config.heads},
            {"n_inner", config.ffn_size},
            {"n_positions", config.max_positions},
            {"activation_function", activation_name(config.activation.kind)},
            {"layer_norm_epsilon", as_written(config.norm_epsilon)},
            {"embd_pdrop", as_written(config.hidden_dropout)},
            {"resid_pdrop", as_written(config.hidden_dropout)},
            {"attn_pdrop", as_written(config.attention_dropout)}};
  }

  TensorNames tensor_names() const override {
    return {.renamings = {{"model.embed_tokens", "transformer.wte"},
                          {"model.embed_positions", "transformer.wpe"},
                          {"model.norm", "transformer.ln_f"},
                          {"model.layers", "transformer.h"},
                          {"input_layernorm", "ln_1"},
                          {"post_attention_layernorm", "ln_2"},
                          {"self_attn.q_proj", "attn.c_attn"},
                          {"self_attn.k_proj", "attn.c_attn"},
                          {"self_attn.v_proj", "attn.c_attn"},
                          {"self_attn.o_proj", "attn.c_proj"},
                          {"mlp.up_proj", "mlp.c_fc"},
                          {"mlp.down_proj", "mlp.c_proj"}},
            .transposes_linear_weights = true,
            .base_prefix = "transformer.",
            .buffers = {".attn.bias", ".attn.masked_bias"}};
  }

  std::optional<GptConfig> holds(const GptConfig& trained) const override {
    if (trained.experts > 0 || trained.norm != NormChoice() || trained.variants != LayerVariants() ||
        trained.positions != PositionKind::Learned || trained.activation.gated || trained.qk_norm ||
        trained.key_heads != trained.heads || trained.heads * trained.head_size != trained.hidden_size) {
      return std::nullopt;
    }
    GptConfig stored = trained;
    stored.qkv_bias = stored.mlp_bias = stored.bias = true;
    return stored;
  }
};

}  // namespace

const ModelFamily& gpt2() { return instance<Gpt2>(); }

}  // namespace braid::families
