// A model's config.json and generation_config.json, in a form that transformers 4 and 5 both read.
#pragma once

#include "megatron_core/io/safetensors.h"
#include "megatron_core/text/tokenizer/tokenizer.h"
#include "models/hf/family.h"

namespace braid::hf {

// A restored model keeps all that its own files said.
void write_config(const std::string& folder, const StoredModel& model, StoredType type,
                  const Tokenizer& tokenizer);

// "n_layer is 2, not 3": a setting in which the architecture of `a` is not that of `b`, if there is one.
std::optional<std::string> first_difference(const StoredModel& a, const StoredModel& b);

}  // namespace braid::hf
