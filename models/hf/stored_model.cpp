#include "models/hf/stored_model.h"

#include <array>

#include "megatron_core/io/json.h"
#include "megatron_core/support/text.h"
#include "models/families/config_file.h"
#include "models/family.h"
#include "models/outline.h"

namespace braid::hf {
namespace {

const ModelFamily& family_named(const std::string& model_type, const Families& families) {
  std::vector<std::string> names;
  for (const ModelFamily* family : families) {
    if (family->model_type == model_type) return *family;
    names.push_back(family->model_type);
  }
  refuse("braid cannot honour model_type = \"{}\"; this program has {}", model_type, join_with_and(names));
}

Json settings_of(const Model& model) {
  const ModelFamily& family = *model.family;
  Json settings = family.write(model);
  settings["model_type"] = family.model_type;
  if (!family.transformers_class.empty())
    settings["architectures"] = Json::array({family.transformers_class});
  settings["vocab_size"] = model.shape().vocabulary_size;
  settings["tie_word_embeddings"] = outline_of(model).has_tied_output();
  return settings;
}

}  // namespace

StoredModel read_config(const std::string& path, const Families& families) {
  const Json settings = load_json(path);
  Model model;
  reading(path, [&] {
    model.family = &family_named(settings.at("model_type"), families);
    families::require_setting(settings, "quantization_config", nullptr);
    const Json classes = settings.value("architectures", Json::array());
    for (const std::string name : classes) {
      if (name.ends_with("Classification") || name.ends_with("Answering"))
        refuse("braid cannot honour architectures = {}; it trains language models", name);
    }
    model.family->read(settings, model);
    model.resolve(1, 0);
  });
  return {.model = model, .original_config = settings.dump()};
}

void write_config(const std::string& folder, const StoredModel& stored, StoredType type,
                  const Tokenizer& tokenizer) {
  constexpr std::array kTypeNames{"float32", "bfloat16", "float16"};
  const auto id = [](std::optional<int32_t> token) { return token ? Json(*token) : Json(); };
  Json settings = settings_of(stored.model);
  settings["bos_token_id"] = id(tokenizer.parts().bos);
  settings["eos_token_id"] = id(tokenizer.parts().eos);
  Json original = Json::parse(stored.original_config.value_or("{}"));
  // Merging an adapter may have untied the output layer.
  for (const char* stale : {"tie_word_embeddings", "architecture", "architectures", "rope_scaling",
                            "rope_parameters", "transformers_version", "_name_or_path"})
    original.erase(stale);
  settings.update(original);
  settings["dtype"] = settings["torch_dtype"] = kTypeNames[static_cast<size_t>(type)];
  save_json(folder + "/config.json", settings);

  const Json tokens{{"bos_token_id", settings["bos_token_id"]}, {"eos_token_id", settings["eos_token_id"]}};
  save_json(folder + "/generation_config.json",
            stored.generation_config ? Json::parse(*stored.generation_config) : tokens);
}

std::optional<std::string> first_difference(const Model& a, const Model& b) {
  const auto architecture = [](Model model) {
    model.config = {static_cast<const GptShape&>(model.config)};  // without the run's dropout
    // With RoPE, the longest sequence shapes no tensor.
    if (model.config.positions == PositionKind::Rotary) model.config.max_positions = 1;
    return settings_of(model).flatten();
  };
  const Json first = architecture(a);
  const Json second = architecture(b);
  for (const auto& item : first.items()) {
    const Json other = second.value(item.key(), Json());
    if (item.value() != other)
      return fmt::format("{} is {}, not {}", item.key().substr(1), item.value().dump(), other.dump());
  }
  return std::nullopt;
}

}  // namespace braid::hf
