// GPT-NeoX and Pythia: LayerNorm and biases, RoPE on a part of each head, and attention beside the MLP. One
// projection has each head's query, key and value together.
#include "models/families/decoder_family.h"
#include "models/families/rope_file.h"

namespace braid::families {
namespace {

class GptNeoX final : public DecoderFamily {
 public:
  GptNeoX() : DecoderFamily("gpt_neox", "GPTNeoXForCausalLM") {}

  LayerRecipe layer(const Model& model, int64_t /*index*/) const override {
    const AttentionOptions attention{.packs_each_head = true, .output_bias = model.config.has_qkv_bias()};
    return {{"input_layernorm", block<SelfAttention>("self_attn", attention)},
            {"post_attention_layernorm", block<Mlp>("mlp")},
            model.config.variants.has_parallel_branches};
  }

  void read(const Json& file, Model& model) const override {
    GptConfig& config = model.config;
    require_plain_decoder(file);
    config.layers = read_size(file, "num_hidden_layers", 44, ModelShape::kCountLimit);
    config.hidden_size = read_size(file, "hidden_size", 6144);
    config.heads = read_size(file, "num_attention_heads", 64, ModelShape::kCountLimit);
    require_setting(file, "head_dim",
                    config.hidden_size / config.heads);  // transformers would size RoPE by it
    config.ffn_size = read_size(file, "intermediate_size", 24576);
    config.max_positions = read_size(file, "max_position_embeddings", 2048);
    config.vocabulary_size = read_size(file, "vocab_size", 50432);
    config.norm_epsilon = static_cast<float>(read_positive(file, "layer_norm_eps", 1e-5));
    config.activation = {read_activation(file, "hidden_act", "gelu"), false};
    config.tied_output = read_flag(file, "tie_word_embeddings", false);
    config.qkv_bias = read_flag(file, "attention_bias", true);
    config.variants.has_parallel_branches = read_flag(file, "use_parallel_residual", true);
    Json rope = file;  // this family has older keys of its own, and ignores the usual ones
    for (const char* ignored : {"rope_theta", "partial_rotary_factor"}) rope.erase(ignored);
    read_rotary(rope, {get_or(file, "rotary_emb_base", 10000.0), get_or(file, "rotary_pct", 0.25)}, config);
  }

  Json write(const Model& model) const override {
    const GptConfig& config = model.config;
    Json file{{"num_hidden_layers", config.layers},
              {"hidden_size", config.hidden_size},
              {"num_attention_heads", config.heads},
              {"intermediate_size", config.ffn_size},
              {"max_position_embeddings", config.max_positions},
              {"layer_norm_eps", as_written(config.norm_epsilon)},
              {"hidden_act", activation_name(config.activation.kind)},
              {"attention_bias", config.has_qkv_bias()},
              {"use_parallel_residual", config.variants.has_parallel_branches},
              {"rotary_emb_base", config.rotary.base},
              {"rotary_pct", config.rotary.percentage}};
    write_rotary(config.rotary, file);
    return file;
  }

  TensorNames tensor_names() const override {
    return {.renamings = {{"model.embed_tokens", "gpt_neox.embed_in"},
                          {"model.norm", "gpt_neox.final_layer_norm"},
                          {"model.layers", "gpt_neox.layers"},
                          {"self_attn", "attention"},
                          {"o_proj", "dense"},
                          {"up_proj", "dense_h_to_4h"},
                          {"down_proj", "dense_4h_to_h"},
                          {"lm_head", "embed_out"}},
            .base_prefix = "gpt_neox.",
            .buffers = {"rotary_emb.inv_freq", ".attention.bias", ".attention.masked_bias"},
            .module_renamings = {{"embed_out", "lm_head"}}};
  }
};

}  // namespace

const ModelFamily& gpt_neox() { return instance<GptNeoX>(); }

}  // namespace braid::families
