// Phi-3 and Phi-4: Llama with fused weights in its files, RoPE on a part of each head, and often LongRoPE.
#include "models/families/llama_config.h"

namespace braid::families {
namespace {

class Phi3 final : public DecoderFamily {
 public:
  Phi3() : DecoderFamily("phi3", "Phi3ForCausalLM") {}

  void read(const Json& given, Model& model) const override {
    Json file = given;
    file.emplace("original_max_position_embeddings", 4096);
    for (const char* form :
         {"rope_scaling", "rope_parameters"}) {  // early files have other names for LongRoPE
      const Json rope = file.value(form, Json());
      const auto type = get_or(rope, "rope_type", get_or<std::string>(rope, "type", ""));
      if (type == "su" || type == "yarn") file[form]["rope_type"] = "longrope";
    }
    read_llama_config(file,
                      {.vocabulary_size = 32064,
                       .max_positions = 4096,
                       .hidden_size = 3072,
                       .ffn_size = 8192,
                       .norm_epsilon = 1e-5,
                       .rope = RopeDefaults{.fraction = 1}},
                      model.config);
    read_window(file, {}, {}, model.config);
  }

  Json write(const Model& model) const override {
    const RotaryConfig& rotary = model.config.rotary;
    if (rotary.scalings() > 0 && !rotary.longrope.is_on()) refuse("phi3 has no scaling of RoPE but LongRoPE");
    Json file = write_llama_config(model.config);
    if (rotary.longrope.is_on()) file["original_max_position_embeddings"] = rotary.longrope.original_length;
    write_window(model.config, file);
    return file;
  }

  TensorNames tensor_names() const override {
    TensorNames names = DecoderFamily::tensor_names();
    names.renamings = {{".q_proj", ".qkv_proj"},
                       {".k_proj", ".qkv_proj"},
                       {".v_proj", ".qkv_proj"},
                       {".gate_proj", ".gate_up_proj"},
                       {".up_proj", ".gate_up_proj"}};
    return names;
  }
};

}  // namespace

const ModelFamily& phi3() {
  static const Phi3 family;
  return family;
}

}  // namespace braid::families
