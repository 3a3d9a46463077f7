// Qwen3.5 and its successors: three layers of four are gated delta nets. The others have gated attention,
// with RoPE on a quarter of each head. For text, the three parts of multimodal RoPE have the same positions,
// and so are one.
#include <array>

#include "models/families/llama_config.h"
#include "models/families/multimodal.h"

namespace braid::families {
namespace {

constexpr auto kDeltaNetKeys = std::to_array<std::pair<const char*, int64_t DeltaNetShape::*>>(
    {{"linear_num_key_heads", &DeltaNetShape::key_heads},
     {"linear_num_value_heads", &DeltaNetShape::value_heads},
     {"linear_key_head_dim", &DeltaNetShape::key_size},
     {"linear_value_head_dim", &DeltaNetShape::value_size},
     {"linear_conv_kernel_dim", &DeltaNetShape::taps}});

class Qwen35 final : public DecoderFamily {
 public:
  Qwen35() : DecoderFamily("qwen3_5_text", "Qwen3_5ForCausalLM") {}

  void read(const Json& file, Model& model) const override {
    GptConfig& config = model.config;
    read_llama_config(file,
                      {.vocabulary_size = 248320,
                       .max_positions = 32768,
                       .head_size = 256,
                       .key_heads = 4,
                       .heads = 16,
                       .ffn_size = 12288,
                       .rope = RopeDefaults{.fraction = 0.25}},
                      config);
    read_attention_bias(file, config);
    require_setting(file, "attn_output_gate", true);
    require_setting(file, "hidden_act", "silu");
    LayerVariants& variants = config.variants;
    config.qk_norm = variants.gates_attention = variants.has_zero_centered_gains = true;
    const int64_t period = read_size(file, "full_attention_interval", 4);
    variants.delta_nets = read_layer_types(file, config.layers, "linear_attention",
                                           [&](int64_t layer) { return (layer + 1) % period != 0; });
    for (const auto& [key, field] : kDeltaNetKeys)
      variants.delta_net.*field = read_size(file, key, DeltaNetShape().*field, ModelShape::kCountLimit);
  }

  Json write(const Model& model) const override {
    const GptConfig& config = model.config;
    Json file = write_llama_config(config);
    file.erase(
        "rope_scaling");  // transformers would prefer it to rope_parameters, which has the multimodal keys
    file["attention_bias"] = config.bias;
    file["layer_types"] = write_layer_types(config.layers, "linear_attention",
                                            [&](int64_t layer) { return config.is_delta_net(layer); });
    for (const auto& [key, field] : kDeltaNetKeys) file[key] = config.variants.delta_net.*field;
    return file;
  }

  TensorNames tensor_names() const override {
    TensorNames names = DecoderFamily::tensor_names();
    names.renamings = {{"in_proj_q.", "in_proj_qkv."}, {"in_proj_k.", "in_proj_qkv."},
                       {"in_proj_v.", "in_proj_qkv."}, {"conv1d_q", "conv1d"},
                       {"conv1d_k", "conv1d"},         {"conv1d_v", "conv1d"}};
    names.convolutions = {"conv1d.weight"};
    names.carried = {"mtp."};
    return names;
  }
};

}  // namespace

const ModelFamily& qwen3_5_text() {
  static const Qwen35 family;
  return family;
}

const ModelFamily& qwen3_5() {
  static const Multimodal family(
      "qwen3_5", "Qwen3_5ForConditionalGeneration", qwen3_5_text(),
      {.renamings = {{"model.", "model.language_model."}}, .carried = {"model.visual."}});
  return family;
}

}  // namespace braid::families
