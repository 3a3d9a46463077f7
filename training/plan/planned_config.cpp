#include "training/plan/planned_config.h"

#include <filesystem>

#include "megatron_core/config/yaml.h"
#include "megatron_core/io/file.h"
#include "models/hf/pretrained.h"
#include "models/hf/read_config.h"
#include "models/peft/adapter.h"
#include "training/setup/run.h"

namespace braid::plan {
namespace {

bool names_a_model(const std::string& source) {
  if (is_folder(source) || source.ends_with("config.json")) return true;
  return !source.empty() && !path_exists(source) && !source.ends_with(".yaml") && !source.ends_with(".yml");
}

// A plan does not read the data, so what the config leaves open there may stay open.
void fill_open_values(const config::Value& value, const std::string& path,
                      std::vector<std::string>& overrides) {
  if (value.text == "???") overrides.insert(overrides.begin(), path + "=[unread]");
  if (value.kind != config::Value::Kind::Map) return;
  for (const config::Value& item : value.items)
    fill_open_values(item, config::join_path(path, item.key), overrides);
}

// A tokenizer is loaded only for its size, where nothing else gives the vocabulary, or to measure a prompt's
// text.
void resolve(Settings& settings, bool for_search, Console& console) {
  RunConfig& config = settings.config;
  const std::string name = config.restore_from_path.value_or("");
  const bool is_file = name.ends_with(".json");
  check_base(config);
  std::optional<hf::StoredModel> base;
  if (!name.empty()) {
    base = hf::read_config(is_file ? name : ModelFiles(name, console).require("config.json"));
    adopt_architecture(*base, settings, console);
  }
  const Layout layout = config.layout;
  if (for_search) config.layout = {};
  config.resolve(
      config.model.vocabulary_size > 0 ? 0 : make_tokenizer(config.tokenizer, console)->vocabulary_size());
  if (base && config.tuning.is_used()) {
    const bool has_text = config.tuning.scheme == peft::Scheme::Prompt || config.tuning.tasks.is_used();
    const TokenizerPointer tokenizer =
        has_text && !is_file ? hf::Pretrained(name, console).tokenizer() : byte_tokenizer();
    config.method = Adapter(config.tuning, peft::BaseModel(name, *base), *tokenizer, console).method();
    config.check_room_for_prompt();
  }
  if (!for_search) {
    for (const std::string& note : settings.notes()) console.line("note: " + note);
  }
  config.layout = layout;
}

}  // namespace

RunConfig read_config(const std::string& source, std::vector<std::string> overrides, bool for_search,
                      const OwnModel* own_model, Console& console) {
  const bool is_model = names_a_model(source);
  if (is_model) {
    overrides.insert(overrides.begin(), "trainer.precision=bf16");
  } else if (std::error_code ignored;
             std::filesystem::is_regular_file(source, ignored)) {  // a pipe is read only once
    const config::Value root = config::load_yaml(source);
    if (const config::Value* data = root.find("model.data")) fill_open_values(*data, "model.data", overrides);
  }
  Settings settings(is_model ? std::nullopt : std::optional(source), overrides, own_model);
  if (is_model && std::exchange(settings.config.restore_from_path, source))
    refuse("{} is the model to plan, so model.restore_from_path cannot name another", source);
  settings.schema.explaining([&] { resolve(settings, for_search, console); });
  return settings.config;
}

}  // namespace braid::plan
