#include "models/families/decoder_family.h"

#include <algorithm>

#include "models/blocks/decoder_model.h"

namespace braid::families {

std::unique_ptr<Architecture> DecoderFamily::make(const Model& model, const RankGroups& groups) const {
  return std::make_unique<DecoderModel>(model.config, groups);
}

// Linear RoPE scaling stretches the positions that the model was trained on.
int64_t DecoderFamily::longest_sequence(const Model& model) const {
  const GptConfig& config = model.config;
  const double stretch =
      config.positions == PositionKind::Rotary ? std::max(1.0, config.rotary.linear_factor) : 1;
  return static_cast<int64_t>(static_cast<double>(config.max_positions) * stretch);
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
