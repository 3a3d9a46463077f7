#include "training/config/run_config.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "megatron_core/config/interpolation.h"
#include "megatron_core/config/overrides.h"
#include "megatron_core/config/yaml.h"
#include "models/blocks/gpt_model.h"
#include "models/own_model_files.h"
#include "parallel/pipeline/schedule.h"
#include "training/config/foreign_keys.h"

namespace braid {
namespace {

ModelSettings own_settings(const RunConfig& config) {
  const GptConfig& model = config.model;
  return {.layers = model.layers,
          .hidden_size = model.hidden_size,
          .heads = model.heads,
          .key_heads = model.key_heads,
          .head_size = model.head_size,
          .ffn_size = model.ffn_size,
          .vocabulary_size = model.vocabulary_size,
          .max_positions = model.max_positions,
          .init_deviation = model.init_deviation,
          .options = config.own_options};
}

}  // namespace

void RunConfig::declare(config::Schema& schema) {
  const config::Section root(schema);
  const config::Section model_section = root.section("model");
  output.declare(root);
  layout.declare(root);
  trainer.declare(root);
  checkpoints.declare(root.section("exp_manager"));
  stopping.declare(root);
  gradients.declare(model_section);
  model_section
      .key(
          "restore_from_path", restore_from_path,
          "A Hugging Face folder or hub name to start from. The architecture and the tokenizer come from it.")
      .names_files();
  model_section.alias("language_model_path", "restore_from_path");
  root.alias("restore_from_path", "model.restore_from_path");
  root.alias("model.resume_from_checkpoint", "exp_manager.resume_from_checkpoint");
  tuning.declare(model_section);
  model.declare(model_section);
  tokenizer.declare(model_section.section("tokenizer"));
  data.declare(model_section.section("data"));
  examples.declare(model_section);
  optimizer.declare(root);
  for (auto& [name, value] : own_options)
    model_section.section("own").key(name, value, "An option of this program's model.");
}

void RunConfig::resolve(int64_t tokenizer_size) {
  constexpr int64_t kUsualLength = 1024;
  layout.check();
  if (trainer.sequence_length == 0) {
    trainer.sequence_length = examples.training.max_length.value_or(
        model.max_positions > 0 ? std::min(kUsualLength, model.max_positions) : kUsualLength);
  }
  if (examples.is_used()) examples.resolve(trainer.sequence_length);
  trainer.resolve(layout.sample_shares(), layout.pipeline_size);
  // A restored model's tokenizer may have a few tokens that the model lacks. The data is checked for them.
  model.resolve(longest_sequence(), restore_from_path ? 0 : tokenizer_size);
  if (const int64_t most = own_model != nullptr ? model.max_positions : model.longest_sequence();
      longest_sequence() > most) {
    std::vector<std::string> paths{"model.encoder_seq_length"};
    if (examples.is_used())
      paths = {"model.data.train_ds.max_seq_length", "model.data.validation_ds.max_seq_length"};
    if (!restore_from_path) paths.emplace_back("model.max_position_embeddings");
    config::conflict(paths,
                     "sequences of {} tokens are longer than the model's {} positions; lower the length",
                     longest_sequence(), most);
  }
  model.check_layout(layout.tensor_size, layout.pipeline_size, layout.chunks());
  optimizer.check();
  if ((std::isfinite(stopping.seconds_allowed()) || checkpoints.final_is_best) && !checkpoints.enabled) {
    config::conflict({"exp_manager.create_checkpoint_callback", "trainer.max_time",
                      "exp_manager.checkpoint_callback_params.save_best_model"},
                     "max_time and save_best_model need checkpoints");
  }
}

void RunConfig::check_room_for_prompt() const {
  const int64_t leading = prompts().leading;
  if (leading < longest_sequence()) return;
  config::conflict({"model.data.train_ds.max_seq_length"},
                   "{} virtual tokens leave no room for text in an example of {}", leading,
                   longest_sequence());
}

void RunConfig::check_data() const {
  if (!examples.is_used() && (prompts().leading > 0 || !prompts().tasks.empty())) {
    config::conflict({"model.data.data_prefix", "model.data.train_ds.file_names"},
                     "a prompt is tuned on examples, not on running text; give train_ds");
  }
  check_room_for_prompt();
  if (!examples.is_used()) return data.check();
  if (data.data_prefix.empty()) return;
  config::conflict(
      {"model.data.data_prefix", "model.data.train_ds.file_names", "model.data.validation_ds.file_names"},
      "a run takes either text or examples; remove one, as with '~model.data.data_prefix'");
}

int64_t RunConfig::longest_sequence() const {
  if (!examples.is_used()) return trainer.sequence_length;
  return std::max(examples.training.max_length.value_or(0), examples.validation.max_length.value_or(0));
}

MakeArchitecture RunConfig::architecture() const {
  return own_model == nullptr ? gpt(model) : std::bind_front(own_model->make, own_settings(*this));
}

std::vector<Range> RunConfig::layers_of(int stage) const {
  const Pipeline pipeline{.stages = layout.pipeline_size, .chunks = layout.chunks()};
  const std::vector<Range> layers = model.stage_layers(pipeline.virtual_stages(), trainer.sequence_length);
  std::vector<Range> chunks(pipeline.chunks);
  for (int chunk = 0; chunk < pipeline.chunks; ++chunk)
    chunks[chunk] = layers[pipeline.virtual_stage_of(stage, chunk)];
  return chunks;
}

std::vector<LogicalTensor> RunConfig::trainable_tensors() const {
  return method ? peft::trainable_tensors(*method) : tensors();
}

OwnModelFiles RunConfig::own_model_files() const { return {own_model->name, own_settings(*this), tensors()}; }

Settings::Settings(const OwnModel* own_model) {
  config.own_model = own_model;
  if (own_model != nullptr) config.own_options = own_model->options;
  config.declare(schema);
}

Settings::Settings(const std::optional<std::string>& path, const std::vector<std::string>& overrides,
                   const OwnModel* own_model)
    : Settings(own_model) {
  config.output.name = std::filesystem::path(path.value_or("")).stem();
  config::Value root = path ? config::load_yaml(*path) : config::parse_yaml("{}", "");
  for (const std::string& override_text : overrides) config::apply_override(root, override_text);
  config::Value defaults = schema.write();
  for (const config::Key& key : schema.keys()) {  // a key that is still to be derived has no value yet
    if (key.default_value.kind == config::Value::Kind::Null)
      config::apply_override(defaults, key.path + "=null");
  }
  root = config::interpolate(root, defaults);
  foreign_notes_ = remove_foreign_keys(root);
  schema.read(root);
}

}  // namespace braid
