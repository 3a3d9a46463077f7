// A model's config.json, in a form that transformers 4 and 5 both read.
#pragma once

#include "megatron_core/io/safetensors.h"
#include "models/hf/family.h"

namespace braid::hf {

void write_config(const std::string& folder, const StoredModel& model, StoredType type,
                  int32_t end_of_document);

}  // namespace braid::hf
