// A model's config.json and generation_config.json, in the forms of transformers 4 and 5.
#pragma once

#include "megatron_core/io/safetensors.h"
#include "megatron_core/text/tokenizer/tokenizer.h"
#include "models/model.h"

namespace braid::hf {

inline constexpr const char* kExampleFormatFile = "example_format.json";

// A model as a folder describes it.
struct StoredModel {
  Model model;
  std::optional<std::string> original_config, generation_config;  // JSON, if the model was read from files
  // The chat template that the model was trained with, if it differs from the tokenizer's.
  std::optional<std::string> chat_template;
  std::optional<std::string> example_format;  // JSON: how the records that it was tuned on became text
};

// Refuses, by name, a model_type that is none of the families, and a setting that its family cannot honour.
StoredModel read_config(const std::string& path, const Families& families);

// The language model of a config.json alone, for a run that starts it from random weights.
StoredModel language_model_of(const StoredModel& stored);
// Refuses a model whose config.json would read back with another RoPE or other windows, as after an override
// that its family has no setting for.
void require_recordable(const StoredModel& stored);

// Writes config.json and the other files of settings. A restored model keeps those of its original files.
// `carried` names the tensors that the folder gets beside the model's own.
void write_config(const std::string& folder, const StoredModel& stored, StoredType type,
                  const Tokenizer& tokenizer, const std::vector<std::string>& carried);

// Describes the first setting in which the architectures of `a` and `b` differ, as in "n_layer is 2, not 3".
// Returns nullopt if they are the same.
std::optional<std::string> first_difference(const Model& a, const Model& b);
// The same for the models that two config.json files describe, however they spell them.
std::optional<std::string> config_difference(const Json& then, const Json& now, const Families& families);

}  // namespace braid::hf
