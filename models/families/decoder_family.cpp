#include "models/families/decoder_family.h"

#include <numeric>

#include "models/blocks/decoder_model.h"

namespace braid::families {

std::unique_ptr<Architecture> DecoderFamily::make(const Model& model, const RankGroups& groups) const {
  return std::make_unique<DecoderModel>(model.config, groups, layers(model));
}

std::vector<LayerRecipe> DecoderFamily::layers(const Model& model) const {
  std::vector<LayerRecipe> recipes(model.config.layers);
  for (int64_t index = 0; index < model.config.layers; ++index) recipes[index] = layer(model, index);
  return recipes;
}

MakeBlock mixture_or_mlp(const Model& model, int64_t index) {
  return model.config.is_sparse(index) ? block<Mixture>("mlp") : block<Mlp>("mlp");
}

int64_t DecoderFamily::longest_sequence(const Model& model) const {
  const GptConfig& config = model.config;
  return config.positions == PositionKind::Rotary ? config.rotary.stretched(config.max_positions)
                                                  : config.max_positions;
}

// A delta net's value heads are divided like attention's query heads.
int64_t DecoderFamily::largest_tensor_size(const Model& model) const {
  const LayerVariants& variants = model.config.variants;
  return std::gcd(model.config.heads, variants.delta_nets.empty() ? 0 : variants.delta_net.value_heads);
}

std::string DecoderFamily::nemo_name(const std::string& tensor) const {
  static const TensorNames nemo{.renamings = {{"model.embed_tokens", "embedding.word_embeddings"},
                                              {"model.embed_positions", "embedding.position_embeddings"},
                                              {"model.norm", "decoder.final_layernorm"},
                                              {"model.layers", "decoder.layers"},
                                              {"lm_head", "output_layer"},
                                              {"self_attn", "self_attention"},
                                              {"post_attention_layernorm", "pre_mlp_layernorm"},
                                              {"q_norm", "q_layernorm"},
                                              {"k_norm", "k_layernorm"},
                                              {"q_proj", "linear_qkv"},
                                              {"k_proj", "linear_qkv"},
                                              {"v_proj", "linear_qkv"},
                                              {"o_proj", "linear_proj"},
                                              {"gate_proj", "linear_fc1"},
                                              {"up_proj", "linear_fc1"},
                                              {"down_proj", "linear_fc2"}}};
  return nemo.renamed(tensor);
}

}  // namespace braid::families
