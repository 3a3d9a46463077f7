// Mistral: Llama without biases, and by default with a sliding window.
#include "models/families/llama_config.h"

namespace braid::families {
namespace {

class Mistral final : public DecoderFamily {
 public:
  Mistral() : DecoderFamily("mistral", "MistralForCausalLM") {}

  void read(const Json& file, Model& model) const override {
    read_llama_config(file, {.max_positions = 131072, .key_heads = 8}, model.config);
    model.sliding_window = read_window(file);
  }

  Json write(const Model& model) const override { return write_llama_config(model.config); }
};

}  // namespace

const ModelFamily& mistral() {
  static const Mistral family;
  return family;
}

}  // namespace braid::families
