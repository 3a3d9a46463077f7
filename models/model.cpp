#include "models/model.h"

#include <algorithm>

#include "megatron_core/support/text.h"
#include "models/family.h"
#include "models/outline.h"
#include "parallel/pipeline/partition.h"

namespace braid {

std::string TensorNames::renamed(std::string logical_name) const {
  for (const auto& [from, to] : renamings) logical_name = replace_all(logical_name, from, to);
  return logical_name;
}

void Model::declare(const config::Section& keys, const config::Condition& is_restored) {
  family->declare(*this, keys, is_restored);
}

void Model::adopt(const Model& restored) {
  family = restored.family;
  static_cast<GptShape&>(config) = restored.config;
  for (const auto& [name, value] : restored.options)
    options[name] = value;  // in place, because config keys are bound to the map's values
  family_settings = restored.family_settings;
  sliding_window = restored.sliding_window;
}

int64_t Model::longest_sequence() const { return family->longest_sequence(*this); }

int64_t Model::longest_input() const {
  return std::min(longest_sequence(), sliding_window.value_or(INT64_MAX));
}

void Model::check_window(int64_t sequence_length) const {
  if (!sliding_window || sequence_length <= *sliding_window) return;
  config::conflict(
      {"model.encoder_seq_length", "model.data.train_ds.max_seq_length"},
      "the model has a sliding_window of {} tokens, and braid takes no longer sequences, such as these of {}",
      *sliding_window, sequence_length);
}

std::vector<Range> Model::stage_layers(int virtual_stages, int64_t sequence_length) const {
  const double output_cost =
      static_cast<double>(config.hidden_size) * static_cast<double>(config.vocabulary_size);
  return partition_layers(config.layers, virtual_stages, output_cost / config.layer_cost(sequence_length));
}

std::unique_ptr<Architecture> Model::make(const RankGroups& groups) const {
  return family->make(*this, groups);
}

Model Model::stored_form() const { return family->stored_form(*this); }

Model Model::untied() const {
  Model model = *this;
  model.config.tied_output = false;
  if (outline_of(model).has_tied_output())
    refuse(
        "{} always ties its output layer to its embedding, so a change to the output layer alone cannot be "
        "stored",
        family->model_type);
  return model;
}

std::string Model::nemo_name(const std::string& tensor) const { return family->nemo_name(tensor); }

}  // namespace braid
