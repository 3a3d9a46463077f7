#include "training/plan/planned_config.h"

#include "megatron_core/io/file.h"
#include "megatron_core/io/model_files.h"
#include "models/adapter.h"
#include "models/hf/read_config.h"
#include "training/run.h"

namespace braid::plan {
namespace {

bool names_a_model(const std::string& source) {
  if (is_folder(source) || source.ends_with("config.json")) return true;
  return !path_exists(source) && !source.ends_with(".yaml") && !source.ends_with(".yml");
}

hf::StoredModel read_model(const std::string& name, Console& console) {
  return hf::read_config(name.ends_with(".json") ? name : ModelFiles(name, console).require("config.json"));
}

// Only a tokenizer's size matters, and only where nothing else gives the vocabulary.
void resolve(Settings& settings, Console& console) {
  RunConfig& config = settings.config;
  check_base(config);
  std::optional<hf::StoredModel> base;
  if (config.restore_from_path)
    adopt_architecture(base.emplace(read_model(*config.restore_from_path, console)), settings, console);
  config.resolve(
      config.model.vocabulary_size > 0 ? 0 : make_tokenizer(config.tokenizer, console)->vocabulary_size());
  if (base && config.tuning.is_used()) {
    const peft::BaseModel frozen(config.restore_from_path.value_or(""), *base);
    config.method = Adapter(config.tuning, frozen, *byte_tokenizer(), console).method();
  }
  for (const std::string& note : settings.notes()) console.line("note: " + note);
}

}  // namespace

RunConfig read_config(const std::string& source, std::vector<std::string> overrides, Console& console) {
  const bool is_model = names_a_model(source);
  if (is_model) overrides.insert(overrides.begin(), "trainer.precision=bf16");
  Settings settings(is_model ? "" : source, overrides);
  if (is_model) settings.config.restore_from_path = source;
  try {
    settings.config.absent.check();
    resolve(settings, console);
  } catch (const config::Conflict& conflict) {
    throw InputError(settings.schema.explain(conflict));
  }
  return settings.config;
}

}  // namespace braid::plan
