#include "training/run.h"

#include "megatron_core/backend/cpu/cpu_backend.h"
#include "megatron_core/config/yaml.h"
#include "megatron_core/support/text.h"
#include "models/gpt/gpt_model.h"
#include "training/launch.h"

namespace braid {
namespace {

Run assemble(Settings& settings, Console& console) {
  RunConfig& config = settings.config;
  const auto tokenizer = make_tokenizer(config.tokenizer);
  config.resolve(tokenizer->vocabulary_size());
  config.data.check();
  for (const std::string& note : settings.notes()) console.line("note: " + note);

  const auto seed = static_cast<uint64_t>(config.trainer.seed);
  const RunData data = load_pretraining_data(config.data, {.tokenizer = *tokenizer,
                                                           .console = console,
                                                           .sequence_length = config.trainer.sequence_length,
                                                           .vocabulary_size = config.model.vocabulary_size,
                                                           .seed = seed,
                                                           .workers = cpu_cores()});
  const Budget budget(config.trainer, data);
  const LearningRateConfig& rate = config.optimizer.learning_rate;
  if (rate.shape == LearningRateConfig::Shape::Cosine && rate.decay_length(budget.steps()) <= 0) {
    console.line(
        fmt::format("note: {} warm-up steps and {} constant steps leave none of the {} for the cosine",
                    rate.warmup_length(budget.steps()), rate.constant_steps, budget.steps()));
  }
  return {.config = config,
          .resolved_yaml = config::emit_yaml(settings.schema.write()),
          .tokenizer = tokenizer,
          .initial_weights = std::make_shared<RandomWeights>(seed),
          .data = data,
          .budget = budget};
}

std::string describe_layout(const RunConfig& config) {
  std::string text = config.layout.grid().describe();
  if (config.layout.sequence_parallel) text += ", sequence parallel";
  text += config.optimizer.is_distributed() ? ", distributed optimizer" : ", replicated optimizer";
  if (config.layout.pipeline_size == 1) return text;
  text += ", layers per stage";
  for (const Range layers :
       config.model.stage_layers(config.layout.pipeline_size, config.trainer.sequence_length)) {
    text += fmt::format(" {}", layers.size());
  }
  return text;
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

void describe_run(const Run& run, Console& console) {
  const RunConfig& config = run.config;
  const TrainerConfig& trainer = config.trainer;
  double parameters = 0;
  for (const LogicalTensor& tensor : logical_tensors(config.model))
    parameters += static_cast<double>(tensor.rows * tensor.columns);
  const char* precision = trainer.precision == Precision::Float32 ? "fp32"
                          : cpu_has_bf16()                        ? "bf16"
                                           : "bf16, which this processor multiplies in fp32";

  console.line(fmt::format("model   {} parameters: {} of width {}, vocabulary {}", format_count(parameters),
                           count_of(config.model.layers, "layer"), config.model.hidden_size,
                           config.model.vocabulary_size));
  console.line(fmt::format("ranks   {} on the CPU ({}), {} each, in {}", config.layout.devices,
                           cpu_instruction_sets().front(), count_of(threads_per_rank(config), "thread"),
                           precision));
  console.line("layout  " + describe_layout(config));
  console.line(fmt::format("steps   {} of {} x {} tokens, in micro-batches of {}", run.budget.steps(),
                           trainer.global_batch_size, trainer.sequence_length, trainer.micro_batch_size));
  for (const DataSource& source : run.data.sources) {
    const double epochs = static_cast<double>(run.budget.samples()) * source.weight /
                          static_cast<double>(source.training->size());
    console.line(fmt::format("data    {}: {:.3g} epochs of {}, and {} for validation", source.name, epochs,
                             count_of(source.training->size(), "sample"), source.validation->size()));
  }
}

}  // namespace braid
