#include "training/setup/run.h"

#include "megatron_core/backend/cpu/cpu_backend.h"
#include "megatron_core/config/yaml.h"
#include "megatron_core/data/finetuning/example_dataset.h"
#include "models/hf/pretrained.h"
#include "models/peft/stored_adapter.h"
#include "training/checkpoint/manifest.h"
#include "training/setup/accelerator.h"
#include "training/setup/job_checks.h"

namespace braid {
namespace {

// The model's architecture and tokenizer take the place of the config's. Returns the tokenizer to use.
TokenizerPointer adopt(const hf::Pretrained& base, Settings& settings, Console& console) {
  const RunConfig& config = settings.config;
  adopt_architecture(base.model(), settings, console);
  if (config.tokenizer.library == TokenizerConfig::Library::Unset) return base.tokenizer();
  if (!base.tokenizer()->parts().vocabulary) return make_tokenizer(config.tokenizer, console);
  console.line("note: model.tokenizer has no effect: the restored model has its own");
  return base.tokenizer();
}

RunData load_data(const RunConfig& config, const Tokenizer& tokenizer, Console& console) {
  const DataContext context{.tokenizer = tokenizer,
                            .console = console,
                            .sequence_length = config.trainer.sequence_length,
                            .vocabulary_size = config.model.vocabulary_size,
                            .seed = static_cast<uint64_t>(config.trainer.seed),
                            .workers = cpu_cores()};
  const VirtualPrompts prompts = config.prompts();
  return config.examples.is_used() ? load_finetuning_data(config.examples, prompts, context)
                                   : load_pretraining_data(config.data, context);
}

RunData no_data(const RunConfig& /*config*/, const Tokenizer& /*tokenizer*/, Console& /*console*/) {
  const auto nothing = std::make_shared<ExampleDataset>(std::nullopt);
  return {{{.training = nothing}}, nothing};
}

void note_settings_past_the_end(const Run& run, Console& console) {
  const int64_t steps = run.length.steps();
  if (steps == 0) return;  // only evaluated, without its training data
  const LearningRateConfig& rate = run.config.optimizer.learning_rate;
  if (rate.shape == LearningRateConfig::Shape::Cosine && rate.decay_length(steps) <= 0) {
    console.line(
        fmt::format("note: {} warm-up steps and {} constant steps leave none of the {} for the cosine",
                    rate.warmup_length(steps), rate.constant_steps, steps));
  }
  for (const int64_t step : run.config.trainer.traced_steps) {
    if (step > steps) console.line(fmt::format("note: step {} is not traced: the run has {}", step, steps));
  }
}

void check_validation(const Run& run, Console& console) {
  const TrainerConfig& trainer = run.config.trainer;
  if (const int64_t held_out = run.data.validation->size();
      trainer.drops_last_validation_batch && held_out > 0 && held_out < trainer.validation_batch()) {
    console.line(
        fmt::format("note: nothing is validated: {} samples are less than a global batch, and "
                    "validation_drop_last is true",
                    held_out));
  }
  if (run.length.validation_samples() == 0 && run.config.stopping.early && run.config.stopping.strict)
    refuse("early stopping is strict, and there is nothing to validate on");
  if (run.length.validation_samples() == 0 &&
      (run.config.stopping.early || run.config.checkpoints.final_is_best))
    console.line("note: early stopping and save_best_model have no effect: nothing is validated");
}

Run assemble(Settings& settings, decltype(load_data) get_data, Console& console) {
  RunConfig& config = settings.config;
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

  const RunData data = get_data(config, *tokenizer, console);
  Run run{.config = config,
          .resolved_yaml = config::emit_yaml(settings.schema.write()),
          .tokenizer = tokenizer,
          .stored_as = base ? base->model() : hf::stored_as(config.model),
          .adapter = adapter,
          .data = data,
          .length = RunLength(config.trainer, data)};
  run.stored_as.chat_template = config.examples.chat_template;
  const auto seed = static_cast<uint64_t>(config.trainer.seed);
  run.initial_weights = std::make_shared<RandomWeights>(seed);
  if (base) run.initial_weights = run.base_weights = base->open_weights();
  if (run.adapter) run.initial_weights = run.adapter->on_top_of(run.base_weights, seed);
  return run;
}

}  // namespace

void adopt_architecture(const hf::StoredModel& base, Settings& settings, Console& console) {
  const config::Value given = settings.schema.write();
  static_cast<GptShape&>(settings.config.model) = base.config;
  for (const config::Key& key : settings.schema.keys()) {
    const std::string adopted = key.write().describe();
    if (!settings.schema.is_set(key.path) || given.find(key.path)->describe() == adopted) continue;
    console.line(fmt::format("note: {} has no effect: the restored model has {}", key.path, adopted));
  }
}

void check_base(const RunConfig& config) {
  if (config.own_model != nullptr &&
      (config.restore_from_path || config.tuning.is_used() || config.examples.wants_exact_match())) {
    config::conflict(
        {"model.restore_from_path", "model.peft.peft_scheme", "model.data.validation_ds.metric.name"},
        "restoring, adapters and generated answers are for braid's GPT, and this program has its own model");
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

// The leader goes first, so that one process downloads and tokenizes, and finds most mistakes.
Run prepare_run(Settings& settings, Console& console, const Job& job) {
  fit_to_job(settings, job);
  if (!job.leads()) job.barrier();
  Run run = settings.schema.explaining([&] {
    choose_accelerator(settings.config.trainer);
    return assemble(settings, load_data, console);
  });
  note_settings_past_the_end(run, console);
  check_validation(run, console);
  if (job.leads()) job.barrier();
  run.job = job;
  require_same_config(run);
  return run;
}

Run prepare_model(const std::string& config_path, Console& console) {
  Settings settings(config_path, {});
  try {
    return settings.schema.explaining([&] { return assemble(settings, no_data, console); });
  } catch (const InputError& error) {
    refuse("{} names a base, adapter or tokenizer that cannot be opened from here: {}", config_path,
           error.what());
  }
}

void Run::require_training_data() const {
  if (data.training->size() == 0) refuse("there is nothing to train on: set model.data.train_ds.file_names");
  if (length.steps() == 0)
    refuse(
        "the run's samples do not fill one global batch of {}, and drop_last is true; set it to false, or "
        "lower model.global_batch_size",
        config.trainer.global_batch_size);
  const prompt::TasksConfig& tasks = config.tuning.tasks;
  if (tasks.is_used() && tasks.new_tasks.empty())
    refuse("there is nothing to train: name a task in model.new_tasks");
  for (const std::string& name : tasks.new_tasks) {
    if (!data.tasks.contains(name)) refuse("the new task '{}' has no example in model.data.train_ds", name);
  }
}

}  // namespace braid
