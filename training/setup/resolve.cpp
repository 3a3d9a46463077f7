#include "training/setup/resolve.h"

#include "models/peft/stored_adapter.h"
#include "training/checkpoint/manifest.h"

namespace braid {
namespace {

void check_base(const RunConfig& config) {
  if (config.tuning.is_used() && !config.restore_from_path) {
    config::conflict(
        {"model.restore_from_path", "model.peft.peft_scheme", "model.new_tasks"},
        "adapters and prompts need a trained model to freeze; name one in model.restore_from_path");
  }
  if (config.restore_from_path && checkpoint::has_manifest(*config.restore_from_path) &&
      !path_exists(*config.restore_from_path + "/config.json")) {
    config::conflict({"model.restore_from_path"},
                     "that folder holds a checkpoint; braid export makes a model of it");
  }
  if (config.restore_from_path && peft::is_adapter_folder(*config.restore_from_path)) {
    config::conflict(
        {"model.restore_from_path", "model.peft.restore_from_path"},
        "that folder holds an adapter; give it as model.peft.restore_from_path, beside its base");
  }
}

// The restored model's architecture takes the place of the config's.
void adopt_architecture(const Model& base, Settings& settings, Console& console) {
  const config::Value given = settings.schema.write();
  settings.config.model.adopt(base);
  for (const config::Key& key : settings.schema.keys()) {
    const std::string adopted = key.write().describe();
    if (!settings.schema.is_set(key.path) || given.find(key.path)->describe() == adopted) continue;
    console.line(fmt::format("note: {} has no effect: the restored model has {}", key.path, adopted));
  }
}

TokenizerPointer choose_tokenizer(std::optional<hf::Pretrained>& base, const TokenizerConfig& config,
                                  Console& console) {
  const bool is_set = config.library != TokenizerConfig::Library::Unset;
  if (!base || (is_set && !base->tokenizer()->parts().vocabulary)) return make_tokenizer(config, console);
  if (is_set) console.line("note: model.tokenizer has no effect: the restored model has its own");
  return base->tokenizer();
}

// The tokenizer that a restored adapter was trained with. Null if that is the base's, but for a chat template
// in a file of its own.
TokenizerPointer adapters_tokenizer(const std::string& name, const Tokenizer& base, Console& console) {
  ModelFiles files(peft::is_adapter_folder(name + "/final") ? name + "/final" : name, console);
  const TokenizerPointer own = model_tokenizer(files);
  const TokenizerParts& parts = own->parts();
  const bool has_other_template = parts.chat_template && parts.chat_template != base.parts().chat_template &&
                                  !parts.files.contains("chat_template.jinja");
  const bool differs =
      parts.eos != base.parts().eos || own->vocabulary_size() != base.vocabulary_size() || has_other_template;
  return parts.vocabulary && differs ? own : nullptr;
}

}  // namespace

ResolvedFiles resolve_settings(Settings& settings, Resolving purpose, Console& console) {
  RunConfig& config = settings.config;
  const bool is_run = purpose == Resolving::ForRun;
  ResolvedFiles files;
  const auto tokenizer = [&]() -> const Tokenizer& {
    if (!files.tokenizer) files.tokenizer = choose_tokenizer(files.base, config.tokenizer, console);
    return *files.tokenizer;
  };

  check_base(config);
  std::optional<Model> base;
  if (const auto& name = config.restore_from_path) {
    base = !is_run && name->ends_with(".json")
               ? hf::read_config(*name, settings.families).model
               : files.base.emplace(*name, settings.families, console).stored().model;
    adopt_architecture(*base, settings, console);
    peft::note_adapter_beside_weights(*name, config.tuning.restore_from_path.has_value(),
                                      "model.peft.restore_from_path", console);
  }
  if (is_run && files.base && config.tuning.restore_from_path) {
    if (auto own = adapters_tokenizer(*config.tuning.restore_from_path, tokenizer(), console))
      files.tokenizer = std::move(own);
  }
  const bool needs_tokenizer =
      is_run || config.model.shape().vocabulary_size == 0 || (!base && config.tokenizer.is_built_in());
  config.resolve(needs_tokenizer ? tokenizer().vocabulary_size() : 0);
  if (base && config.tuning.is_used()) {
    const peft::BaseModel frozen(config.restore_from_path.value_or(""), *base);
    config.method = files.adapter.emplace(config.tuning, frozen, tokenizer, console).method();
  }
  if (is_run && files.adapter && !config.examples.chat_template &&
      files.adapter->chat_template() != tokenizer().parts().chat_template)
    config.examples.chat_template = files.adapter->chat_template();
  config.check_room_for_prompt();
  if (is_run || config.examples.is_used() || !config.data.data_prefix.empty()) config.check_data();
  return files;
}

}  // namespace braid
