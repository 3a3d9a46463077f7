#include "training/setup/resolve.h"

#include "megatron_core/support/text.h"
#include "megatron_core/text/tokenizer/new_tokens.h"
#include "models/peft/stored_adapter.h"
#include "training/checkpoint/manifest.h"
#include "training/setup/architecture.h"
#include "training/setup/chat_date.h"
#include "training/setup/idle_keys.h"

namespace braid {
namespace {

void check_base(const RunConfig& config) {
  if (config.restore_from_path && config.architecture_from_path) {
    config::conflict({"model.restore_from_path", "model.architecture_from_path"},
                     "a model starts either from stored weights or from random ones; remove one");
  }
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

// Opens the model that the config names, if it names one. A plan needs no more than a config.json.
void open_model(const Settings& settings, bool is_run, ResolvedFiles& files, Console& console) {
  const RunConfig& config = settings.config;
  const std::optional<std::string>& name =
      config.restore_from_path ? config.restore_from_path : config.architecture_from_path;
  if (!name) return;
  const bool is_file = name->ends_with(".json") && (!is_run || config.architecture_from_path);
  files.stored = is_file ? hf::read_config(*name, settings.families)
                         : files.base.emplace(*name, settings.families, console).stored();
  if (config.architecture_from_path) files.stored = hf::language_model_of(*files.stored);
  for (const auto& adapter : {config.tuning.restore_from_path, config.tuning.tasks.restore_path}) {
    if (adapter) peft::fit_base_to_adapter(*adapter, files.stored->model, console);
  }
}

TokenizerPointer choose_tokenizer(std::optional<hf::Pretrained>& base, const RunConfig& config,
                                  Console& console) {
  const bool is_set = config.tokenizer.library != TokenizerConfig::Library::Unset;
  const bool is_new = config.architecture_from_path.has_value();
  if (!base || (is_set && is_new) || ((is_set || is_new) && !base->tokenizer()->parts().vocabulary))
    return make_tokenizer(config.tokenizer, console);
  if (is_set) console.line("note: model.tokenizer has no effect: the restored model has its own");
  return base->tokenizer();
}

// The tokenizer that a restored adapter was trained with. Null if that is the base's, but for a chat template
// in a file of its own.
TokenizerPointer adapters_tokenizer(const std::string& name, const Tokenizer& base, Console& console) {
  ModelFiles files(peft::adapter_named_by(name), console);
  const TokenizerPointer own = model_tokenizer(files);
  const TokenizerParts& parts = own->parts();
  const bool has_other_template = parts.chat_template && parts.chat_template != base.parts().chat_template &&
                                  !parts.files.contains("chat_template.jinja");
  const bool differs =
      parts.eos != base.parts().eos || own->vocabulary_size() != base.vocabulary_size() || has_other_template;
  return parts.vocabulary && differs ? own : nullptr;
}

// A plan of a config.json has no tokenizer, and takes every token as new.
void add_tokens(RunConfig& config, ResolvedFiles& files) {
  const std::vector<std::string>& texts = config.tokenizer.added_tokens;
  std::vector<int64_t>& ids = config.tuning.added_tokens;
  Range added;
  if (files.tokenizer) {
    added.begin = files.tokenizer->vocabulary_size();
    try {
      const ExtendedTokenizer extended = add_special_tokens(*files.tokenizer, texts);
      files.tokenizer = extended.tokenizer;
      ids = extended.ids;
    } catch (const InputError& error) {
      config::conflict({"model.tokenizer.added_tokens"}, "{}", error.what());
    }
    added.end = files.tokenizer->vocabulary_size();
  } else if (files.stored) {
    added = Range{0, std::ssize(texts)}.shifted(files.stored->model.shape().vocabulary_size);
    for (int64_t id = added.begin; id < added.end; ++id) ids.push_back(id);
  }
  if (added.size() == 0 || !files.stored) return;
  if (config.tuning.restore_from_path) {
    config::conflict(
        {"model.tokenizer.added_tokens", "model.peft.restore_from_path"},
        "a restored adapter has no rows for further tokens; merge it, and start a new adapter on the result");
  }
  files.stored->model.add_tokens(added);
}

}  // namespace

ResolvedFiles resolve_settings(Settings& settings, Resolving purpose, Console& console) {
  RunConfig& config = settings.config;
  const bool is_run = purpose == Resolving::ForRun;
  ResolvedFiles files;
  const auto tokenizer = [&]() -> const Tokenizer& {
    if (!files.tokenizer) files.tokenizer = choose_tokenizer(files.base, config, console);
    return *files.tokenizer;
  };

  check_base(config);
  open_model(settings, is_run, files, console);
  std::optional<hf::StoredModel>& base = files.stored;
  if (const auto& name = config.restore_from_path) {
    peft::note_adapter_beside_weights(*name, config.tuning.restore_from_path.has_value(),
                                      "model.peft.restore_from_path", console);
  }
  if ((is_run || !config.tokenizer.added_tokens.empty()) && files.base && config.tuning.restore_from_path) {
    if (auto own = adapters_tokenizer(*config.tuning.restore_from_path, tokenizer(), console))
      files.tokenizer = std::move(own);
  }
  if (!config.tokenizer.added_tokens.empty()) {
    if (is_run || files.base || !base) tokenizer();
    add_tokens(config, files);
  }
  if (base && config.tuning.is_used()) config.tuning.prepare_base(base->model);
  if (base) adopt_architecture(*base, settings, console);
  const bool needs_tokenizer =
      is_run || config.model.shape().vocabulary_size == 0 || (!base && config.tokenizer.is_built_in());
  config.resolve(needs_tokenizer ? tokenizer().vocabulary_size() : 0);
  if (base && config.tuning.is_used()) {
    const peft::BaseModel frozen(config.restore_from_path.value_or(""), base->model);
    config.method = files.adapter.emplace(config.tuning, frozen, tokenizer, console).method();
  }
  if (is_run && files.adapter && !config.examples.chat_template &&
      files.adapter->chat_template() != tokenizer().parts().chat_template)
    config.examples.chat_template = files.adapter->chat_template();
  if (is_run) settle_chat_date(config, tokenizer());
  config.resolve_rate();
  config.check_room_for_prompt();
  if (is_run || config.examples.is_used() || !config.data.data_prefix.empty()) config.check_data();
  refuse_idle_keys(settings, console);
  return files;
}

}  // namespace braid
