// From settings to a config that is known to be valid. `train`, `verify`, `eval` and `plan` all go through
// here, so they accept and refuse the same configs.
#pragma once

#include "models/hf/pretrained.h"
#include "models/peft/adapter.h"
#include "training/config/settings.h"

namespace braid {

// What resolving has opened.
struct ResolvedFiles {
  std::optional<hf::Pretrained> base;
  std::optional<Adapter> adapter;  // as the run starts it
  TokenizerPointer tokenizer;      // null in a plan that had no need of it
};

// A plan needs no data, takes a config.json as a base, and loads the tokenizer only if a size depends on it.
enum class Resolving { ForRun, ForPlan };

// Reads the base model's config, derives what was left open, and makes the method of tuning. It reads no data
// and no weights of the base. Throws config::Conflict for settings that do not go together.
ResolvedFiles resolve_settings(Settings& settings, Resolving purpose, Console& console);

}  // namespace braid
