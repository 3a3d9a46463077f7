#include "models/hf/family.h"

#include <algorithm>
#include <array>

namespace braid::hf {
namespace {

constexpr auto kFamilies = std::to_array<FamilyNames>({{Family::Gpt2, "gpt2", "GPT2LMHeadModel"},
                                                       {Family::Llama, "llama", "LlamaForCausalLM"},
                                                       {Family::Mistral, "mistral", "MistralForCausalLM"},
                                                       {Family::Qwen2, "qwen2", "Qwen2ForCausalLM"},
                                                       {Family::Qwen3, "qwen3", "Qwen3ForCausalLM"},
                                                       {Family::Braid, "braid_gpt", "BraidGPTForCausalLM"}});

Family family_of(const GptConfig& config) {
  if (config.norm == NormKind::Layer && config.positions == PositionKind::Learned &&
      !config.activation.gated && !config.qk_norm && config.key_heads == config.heads &&
      config.heads * config.head_size == config.hidden_size) {
    return Family::Gpt2;
  }
  if (config.norm != NormKind::RootMeanSquare || config.positions != PositionKind::Rotary ||
      config.rotary_width() != config.head_size || !config.activation.gated ||
      (config.rotary.llama3.on && config.rotary.linear_factor != 1)) {
    return Family::Braid;
  }
  if (config.qk_norm) return config.has_mlp_bias() ? Family::Braid : Family::Qwen3;
  // Never Qwen2: transformers would give that type Qwen's tokenizer, whatever the folder holds.
  return config.hidden_size % config.heads == 0 ? Family::Llama : Family::Braid;
}

}  // namespace

const FamilyNames& names_of(Family family) {
  return *std::ranges::find(kFamilies, family, &FamilyNames::family);
}

Family family_named(const std::string& model_type) {
  const auto* found = std::ranges::find(kFamilies, model_type, &FamilyNames::model_type);
  if (found == kFamilies.end())
    refuse("braid cannot honour model_type = \"{}\"; it has gpt2, llama, mistral, qwen2 and qwen3",
           model_type);
  return found->family;
}

void StoredModel::check_window(int64_t sequence_length) const {
  if (!sliding_window || sequence_length <= *sliding_window) return;
  config::conflict(
      {"model.encoder_seq_length", "model.data.train_ds.max_seq_length"},
      "the model has a sliding_window of {} tokens, and braid takes no longer sequences, such as these of {}",
      *sliding_window, sequence_length);
}

StoredModel stored_as(const GptConfig& config) {
  StoredModel stored{family_of(config), config};
  stored.config.mlp_bias = config.has_mlp_bias() || stored.family == Family::Gpt2;
  if (stored.family != Family::Braid) {
    // One switch covers all four projections of attention.
    stored.config.bias = config.bias || config.has_qkv_bias() || stored.family == Family::Gpt2;
    stored.config.qkv_bias = stored.config.bias;
  }
  return stored;
}

}  // namespace braid::hf
