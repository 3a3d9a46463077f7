// A model's config.json and generation_config.json, in the forms of transformers 4 and 5.
#pragma once

#include "megatron_core/io/safetensors.h"
#include "megatron_core/text/tokenizer/tokenizer.h"
#include "models/model.h"

namespace braid::hf {

// A model as a folder describes it.
struct StoredModel {
  Model model;
  std::optional<std::string> original_config, generation_config;  // JSON, if the model was read from files
  std::optional<std::string> chat_template;  // if the model was trained with another than its tokenizer's
};

// Refuses, by name, a model_type that is none of the families, and a setting that its family cannot honour.
StoredModel read_config(const std::string& path, const Families& families);

// A restored model keeps all that its own files said.
void write_config(const std::string& folder, const StoredModel& stored, StoredType type,
                  const Tokenizer& tokenizer);

// "n_layer is 2, not 3": a setting in which the architecture of `a` is not that of `b`, if there is one.
std::optional<std::string> first_difference(const Model& a, const Model& b);

}  // namespace braid::hf
