// Qwen2 and Qwen2.5: Llama with biases on Q, K and V alone. A model from scratch is never stored as this
// family, because transformers would give it Qwen's tokenizer, whatever the folder holds.
#include "models/families/llama_config.h"

namespace braid::families {
namespace {

class Qwen2 final : public DecoderFamily {
 public:
  Qwen2() : DecoderFamily("qwen2", "Qwen2ForCausalLM") {}

  LayerRecipe layer(const Model& /*model*/, int64_t /*index*/) const override {
    return {{"input_layernorm", block<SelfAttention>("self_attn")},
            {"post_attention_layernorm", block<Mlp>("mlp")}};
  }

  void read(const Json& file, Model& model) const override {
    read_llama_config(file, {.vocabulary_size = 151936, .max_positions = 32768}, model.config);
    model.config.qkv_bias = true;
    read_qwen_window(file, model.config);
  }

  Json write(const Model& model) const override {
    Json file = write_llama_config(model.config);
    write_qwen_window(model.config, file);
    return file;
  }
};

}  // namespace

const ModelFamily& qwen2() { return instance<Qwen2>(); }

}  // namespace braid::families
