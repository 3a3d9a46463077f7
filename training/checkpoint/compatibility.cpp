#include "training/checkpoint/compatibility.h"

#include <algorithm>
#include <array>

#include "megatron_core/config/yaml.h"
#include "megatron_core/io/file.h"
#include "megatron_core/support/hash.h"
#include "models/hf/stored_weights.h"

namespace braid::checkpoint {
namespace {

// What a setting bears on, and so whether it may change when a run resumes.
enum class Bearing {
  Nothing,  // the layout, and what is logged or saved
  Course,   // it applies from the next step on
  Data,     // it may change if the samples stay the same, as when a file moves
  Base,     // likewise, if the weights do
  Seed,     // it may not
  Model,    // nor may this
};

// The first that a path starts with counts. Any other key is the architecture's, or else sets the course.
constexpr auto kBearings = std::to_array<std::pair<std::string_view, Bearing>>({
    {"name", Bearing::Nothing},
    {"exp_manager.create_early_stopping_callback", Bearing::Course},
    {"exp_manager.early_stopping_callback_params.patience", Bearing::Course},
    {"exp_manager.early_stopping_callback_params.min_delta", Bearing::Course},
    {"exp_manager.checkpoint_callback_params.save_best_model", Bearing::Course},
    {"exp_manager.", Bearing::Nothing},
    {"trainer.max_time", Bearing::Nothing},
    {"trainer.max_", Bearing::Course},
    {"trainer.precision", Bearing::Course},
    {"trainer.gradient_clip_val", Bearing::Course},
    {"trainer.val_check_interval", Bearing::Course},
    {"trainer.limit_val_batches", Bearing::Course},
    {"trainer.", Bearing::Nothing},
    {"model.tensor_model_parallel_size", Bearing::Nothing},
    {"model.pipeline_", Bearing::Nothing},
    {"model.virtual_pipeline_", Bearing::Nothing},
    {"model.sequence_parallel", Bearing::Nothing},
    {"model.fsdp", Bearing::Nothing},
    {"model.sparse_gradients", Bearing::Nothing},
    {"model.optim.bucket_cap_mb", Bearing::Nothing},
    {"model.optim.overlap_", Bearing::Nothing},
    {"model.micro_batch_size", Bearing::Nothing},
    {"model.megatron_amp_O2", Bearing::Nothing},
    {"model.peft.megatron_amp_O2", Bearing::Nothing},
    {"model.activations_checkpoint_", Bearing::Nothing},
    {"model.gradient_predivide_factor", Bearing::Nothing},
    {"model.prescale_gradients", Bearing::Nothing},
    {"model.optim.distributed", Bearing::Nothing},
    {"model.report_validation_metric", Bearing::Nothing},
    {"model.data.index_mapping_dir", Bearing::Nothing},
    {"model.data.validation_ds.metric.", Bearing::Nothing},
    {"model.data.validation_ds.tokens_to_generate", Bearing::Nothing},
    {"model.data.", Bearing::Data},
    {"model.tokenizer.", Bearing::Data},
    {"model.seed", Bearing::Seed},
    {"model.encoder_seq_length", Bearing::Data},
    {"model.answer_only_loss", Bearing::Data},
    {"model.restore_from_path", Bearing::Base},
    {"model.peft.lora_tuning.adapter_dropout", Bearing::Course},
    {"model.peft.adapter_tuning.adapter_dropout", Bearing::Course},
    {"model.peft.", Bearing::Model},
    {"model.own.", Bearing::Model},
    {"model.virtual_prompt_style", Bearing::Model},
    {"model.task_templates", Bearing::Model},
    {"model.new_tasks", Bearing::Model},
    {"model.restore_path", Bearing::Model},
    {"model.p_tuning.", Bearing::Model},
});

Bearing bearing_of(const std::string& path) {
  for (const auto& [start, bearing] : kBearings) {
    if (path.starts_with(start)) return bearing;
  }
  config::Schema schema;
  GptShape architecture;
  architecture.declare(config::Section(schema, "model"));
  return std::ranges::count(schema.keys(), path, &config::Key::path) > 0 ? Bearing::Model : Bearing::Course;
}

using Changes = std::map<Bearing, std::string>;  // lines

// A key that only one side has came with another version of braid, and is at its default.
void collect_changes(const config::Value& before, const config::Value& now, const std::string& path,
                     Changes& changes) {
  for (const config::Value& item : now.items) {
    const config::Value* earlier = before.child(item.key);
    const std::string item_path = config::join_path(path, item.key);
    if (earlier == nullptr) continue;
    if (item.kind == config::Value::Kind::Map) {
      collect_changes(*earlier, item, item_path, changes);
    } else if (earlier->describe() != item.describe()) {
      // Every name but sgd is AdamW, sharded or not.
      const bool is_same_rule =
          item_path == "model.optim.name" && earlier->text != "sgd" && item.text != "sgd";
      changes[is_same_rule ? Bearing::Nothing : bearing_of(item_path)] +=
          fmt::format("\n  {} was {}, and is now {}", item_path, earlier->describe(), item.describe());
    }
  }
}

Changes changes_from(const std::string& config_path, const Run& run) {
  Changes changes;
  collect_changes(config::load_yaml(config_path), config::parse_yaml(run.resolved_yaml, ""), "", changes);
  changes.erase(Bearing::Nothing);
  return changes;
}

// The data and the base count by their contents, whatever their settings say.
void judge_contents(Changes& changes, Bearing bearing, bool is_same) {
  if (is_same) {
    changes.erase(bearing);
  } else {
    changes.try_emplace(bearing, bearing == Bearing::Data
                                     ? "\n  the contents of the data's files have changed"
                                     : "\n  the weights in the base's files have changed");
  }
}

void judge_contents(Changes& changes, const Fingerprints& before, const Fingerprints& now) {
  judge_contents(changes, Bearing::Base, before.base == now.base);
  const bool is_same_data =
      before.training_data == now.training_data && before.validation_data == now.validation_data;
  if (!changes.contains(Bearing::Seed)) judge_contents(changes, Bearing::Data, is_same_data);
}

// Of a corpus too large to read at each start: its size, and samples from all over it, as they are shuffled.
Hash hash_of(const Dataset& dataset, Hash hash) {
  constexpr int64_t kMostTokens = int64_t{1} << 22;
  hash = hash.then(dataset.size());
  for (int64_t index = 0, tokens = 0; index < dataset.size() && tokens < kMostTokens; ++index) {
    const Sample sample = dataset.sample(index);
    for (const auto* values : {&sample.ids, &sample.labels, &sample.positions, &sample.segment_starts})
      hash = hash.then(bytes_of<int32_t>(*values));
    tokens += std::ssize(sample.ids);
  }
  return hash;
}

uint64_t base_fingerprint(const Run& run) {
  Hash hash{run.base_weights ? run.base_weights->fingerprint() : 0};
  if (!run.adapter) return hash.bits;
  for (const ParameterSpec& spec : peft::own_parameters(*run.adapter->method())) {
    if (!spec.trainable) hash = hash.then(bytes_of(run.adapter->values().values(spec.segments.front().name)));
  }
  return hash.bits;
}

std::string tensor_difference(const std::vector<LogicalTensor>& stored,
                              const std::vector<LogicalTensor>& wanted) {
  std::map<std::string, std::array<std::string, 2>> shapes;
  for (const LogicalTensor& tensor : stored)
    shapes[tensor.name][0] = describe_shape({tensor.rows, tensor.columns});
  for (const LogicalTensor& tensor : wanted)
    shapes[tensor.name][1] = describe_shape({tensor.rows, tensor.columns});
  for (const auto& [name, shape] : shapes) {
    if (shape[0] == shape[1]) continue;
    return fmt::format("\n  {} was {}, and is now {}", name, shape[0].empty() ? "not trained" : shape[0],
                       shape[1].empty() ? "not trained" : shape[1]);
  }
  return "";
}

[[noreturn]] void refuse_other(const Checkpoint& checkpoint, const char* what, const std::string& lines) {
  refuse("{} is from a run with {}. {}.{}", checkpoint.folder(), what, kUseAnotherFolder, lines);
}

void require_model(const Checkpoint& checkpoint, const Run& run, Changes changes) {
  if (changes.contains(Bearing::Model))
    refuse_other(checkpoint, "another model", changes[Bearing::Base] + changes[Bearing::Model]);
  if (changes.contains(Bearing::Base)) refuse_other(checkpoint, "another base model", changes[Bearing::Base]);
  const std::string lines = tensor_difference(checkpoint.manifest().tensors, run.config.trainable_tensors());
  if (!lines.empty()) refuse_other(checkpoint, "another model", lines);
}

}  // namespace

Fingerprints fingerprints_of(const Run& run) {
  Hash training;
  for (const DataSource& source : run.data.sources)
    training = hash_of(*source.training, training.then(fmt::format("{:.9g}", source.weight)));
  return {base_fingerprint(run), training.bits, hash_of(*run.data.validation, {}).bits};
}

std::string changes_since(const std::string& config_path, const std::optional<Manifest>& saved,
                          const Run& run, const Fingerprints& fingerprints) {
  Changes changes = changes_from(config_path, run);
  if (saved) judge_contents(changes, saved->fingerprints, fingerprints);
  std::string all;
  for (const auto& [bearing, lines] : changes) all += lines;
  return all;
}

std::string validation_changes_since(const std::string& config_path, const Run& run) {
  config::Value before = config::load_yaml(config_path);
  std::erase_if(before.entry("model").entry("data").entry("train_ds").items, [](const config::Value& item) {
    return item.key == "file_names" || item.key == "concat_sampling_probabilities";
  });
  Changes changes;
  collect_changes(before, config::parse_yaml(run.resolved_yaml, ""), "", changes);
  return changes[Bearing::Data];
}

void require_same_model(const Checkpoint& checkpoint, const Run& run) {
  Changes changes = changes_from(checkpoint.config_path(), run);
  judge_contents(changes, Bearing::Base, checkpoint.manifest().fingerprints.base == base_fingerprint(run));
  require_model(checkpoint, run, changes);
}

void require_resumable(const Checkpoint& checkpoint, const Run& run, const Fingerprints& fingerprints,
                       Console& console) {
  const Manifest& manifest = checkpoint.manifest();
  Changes changes = changes_from(checkpoint.config_path(), run);
  judge_contents(changes, manifest.fingerprints, fingerprints);
  require_model(checkpoint, run, changes);
  if (changes.contains(Bearing::Seed)) refuse_other(checkpoint, "another seed", changes[Bearing::Seed]);
  if (changes.contains(Bearing::Data)) {
    const bool same_training = fingerprints.training_data == manifest.fingerprints.training_data;
    refuse_other(checkpoint, same_training ? "other validation data" : "other training data",
                 changes[Bearing::Data]);
  }
  const bool compares_losses = run.config.checkpoints.final_is_best || run.config.stopping.early;
  if (compares_losses && manifest.progress.lowest_val_loss &&
      manifest.progress.validation_samples != run.length.validation_samples()) {
    refuse_other(checkpoint, "another number of validation samples, so its losses cannot be compared",
                 changes[Bearing::Course]);
  }
  if (manifest.moments != run.config.optimizer.moments())
    refuse_other(checkpoint, "another optimizer", changes[Bearing::Course]);
  if (changes.contains(Bearing::Course))
    console.line(fmt::format("note: these settings change after step {}:{}", manifest.progress.step,
                             changes[Bearing::Course]));
}

}  // namespace braid::checkpoint
