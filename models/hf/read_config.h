// A model's config.json, as transformers 4 or 5 wrote it.
#pragma once

#include "models/hf/family.h"

namespace braid::hf {

// Refuses, by name, a setting that braid cannot honour.
StoredModel read_config(const std::string& path);

}  // namespace braid::hf
