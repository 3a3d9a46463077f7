#include "training/run.h"

#include "megatron_core/backend/cpu/cpu_backend.h"
#include "megatron_core/config/yaml.h"
#include "models/hf/pretrained.h"
#include "models/peft/stored_adapter.h"

namespace braid {
namespace {

// The model's architecture and tokenizer take the place of the config's. Returns the tokenizer to use.
TokenizerPointer adopt(const hf::Pretrained& base, Settings& settings, Console& console) {
  RunConfig& config = settings.config;
  const config::Value given = settings.schema.write();
  static_cast<GptArchitecture&>(config.model) = base.model().config;
  for (const config::Key& key : settings.schema.keys()) {
    const std::string adopted = key.write().describe();
    if (!settings.schema.is_set(key.path) || given.find(key.path)->describe() == adopted) continue;
    console.line(fmt::format("note: {} has no effect: the restored model has {}", key.path, adopted));
  }
  if (config.tokenizer.library == TokenizerConfig::Library::Unset) return base.tokenizer();
  if (!base.tokenizer()->parts().vocabulary) return make_tokenizer(config.tokenizer, console);
  console.line("note: model.tokenizer has no effect: the restored model has its own");
  return base.tokenizer();
}

void check_base(const RunConfig& config) {
  if (config.tuning.is_used() && !config.restore_from_path) {
    config::conflict(
        {"model.restore_from_path", "model.peft.peft_scheme", "model.new_tasks"},
        "adapters and prompts need a trained model to freeze; name one in model.restore_from_path");
  }
  if (config.restore_from_path && peft::is_adapter_folder(*config.restore_from_path)) {
    config::conflict(
        {"model.restore_from_path", "model.peft.restore_from_path"},
        "that folder holds an adapter; give it as model.peft.restore_from_path, beside its base");
  }
}

Run assemble(Settings& settings, Console& console) {
  RunConfig& config = settings.config;
  config.absent.check();
  std::optional<hf::Pretrained> base;
  check_base(config);
  if (config.restore_from_path) base.emplace(*config.restore_from_path, console);
  const TokenizerPointer tokenizer =
      base ? adopt(*base, settings, console) : make_tokenizer(config.tokenizer, console);
  config.resolve(tokenizer->vocabulary_size());
  std::optional<Adapter> adapter;
  if (base && config.tuning.is_used()) {
    const peft::BaseModel frozen(config.restore_from_path.value_or(""), base->model());
    config.method = adapter.emplace(config.tuning, frozen, *tokenizer, console).method();
    if (!config.examples.chat_template && adapter->chat_template() != tokenizer->parts().chat_template)
      config.examples.chat_template = adapter->chat_template();
  }
  config.check_data();
  if (base) base->model().check_window(config.longest_sequence());
  for (const std::string& note : settings.notes()) console.line("note: " + note);

  const DataContext context{.tokenizer = *tokenizer,
                            .console = console,
                            .sequence_length = config.trainer.sequence_length,
                            .vocabulary_size = config.model.vocabulary_size,
                            .seed = static_cast<uint64_t>(config.trainer.seed),
                            .workers = cpu_cores()};
  const VirtualPrompts prompts = config.method ? config.method->prompts() : VirtualPrompts();
  const RunData data = config.examples.is_used() ? load_finetuning_data(config.examples, prompts, context)
                                                 : load_pretraining_data(config.data, context);
  const Budget budget(config.trainer, data);
  const LearningRateConfig& rate = config.optimizer.learning_rate;
  if (rate.shape == LearningRateConfig::Shape::Cosine && rate.decay_length(budget.steps()) <= 0) {
    console.line(
        fmt::format("note: {} warm-up steps and {} constant steps leave none of the {} for the cosine",
                    rate.warmup_length(budget.steps()), rate.constant_steps, budget.steps()));
  }
  Run run{.config = config,
          .resolved_yaml = config::emit_yaml(settings.schema.write()),
          .tokenizer = tokenizer,
          .stored_as = base ? base->model() : hf::stored_as(config.model),
          .base_weights = std::make_shared<RandomWeights>(context.seed),
          .adapter = adapter,
          .data = data,
          .budget = budget};
  run.stored_as.chat_template = config.examples.chat_template;
  if (base) run.base_weights = base->open_weights();
  run.initial_weights =
      run.adapter ? run.adapter->on_top_of(run.base_weights, context.seed) : run.base_weights;
  return run;
}

}  // namespace

Run prepare_run(const std::string& config_path, const std::vector<std::string>& overrides, Console& console) {
  Settings settings(config_path, overrides);
  try {
    return assemble(settings, console);
  } catch (const config::Conflict& conflict) {
    throw InputError(settings.schema.explain(conflict));
  }
}

void Run::require_training_data() const {
  if (data.training->size() == 0) refuse("there is nothing to train on: set model.data.train_ds.file_names");
  const prompt::TasksConfig& tasks = config.tuning.tasks;
  if (tasks.is_used() && tasks.new_tasks.empty())
    refuse("there is nothing to train: name a task in model.new_tasks");
  for (const std::string& name : tasks.new_tasks) {
    if (!data.tasks.contains(name)) refuse("the new task '{}' has no example in model.data.train_ds", name);
  }
}

}  // namespace braid
