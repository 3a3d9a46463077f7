// The model that is trained from scratch, as the config's keys describe it. The result is stored as the first
// family that can hold it, and otherwise as `braid_gpt`, whose config.json has the keys under `architecture`.
#include "models/families/decoder_family.h"
#include "models/stored_settings.h"

namespace braid::families {
namespace {

class BraidGpt final : public DecoderFamily {
 public:
  BraidGpt() : DecoderFamily("braid_gpt", "BraidGPTForCausalLM") {}

  void read(const Json& file, Model& model) const override {
    static_cast<GptShape&>(model.config) = settings_from_json<GptShape>(file.at("architecture"));
  }

  Json write(const Model& model) const override {
    return {{"architecture", settings_as_json<GptShape>(model.config)}};
  }

  Model stored_form(const Model& trained) const override {
    for (const ModelFamily* family : built_in_families()) {
      if (const auto config = family->holds(trained.config)) return {.family = family, .config = *config};
    }
    Model stored = trained;
    stored.config.mlp_bias = trained.config.has_mlp_bias();
    return stored;
  }
};

}  // namespace

const ModelFamily& braid_gpt() {
  static const BraidGpt family;
  return family;
}

}  // namespace braid::families
