// Turns settings into a config that is known to be valid. `train`, `verify`, `eval` and `plan` all go through
// here, so they accept and refuse the same configs.
#pragma once

#include "models/hf/pretrained.h"
#include "models/peft/adapter.h"
#include "training/config/settings.h"

namespace braid {

// The files that `resolve_settings` has opened.
struct ResolvedFiles {
  std::optional<hf::Pretrained> base;
  std::optional<Adapter> adapter;  // with the values that the run starts from
  TokenizerPointer tokenizer;      // null in a plan that needed no tokenizer
  std::optional<hf::StoredModel>
      stored;                            // the model that the config names, with any overrides of its context
  std::vector<std::string> new_markers;  // of the chat template, which were made tokens without being named
};

// A plan needs no data, takes a config.json as a base, and loads the tokenizer only if a size depends on it.
enum class Resolving { ForRun, ForPlan };

// Reads the base model's config, derives the settings that were left open, and makes the PEFT method. Reads
// no data, and none of the base's weights. Throws config::Conflict for settings that do not go together.
ResolvedFiles resolve_settings(Settings& settings, Resolving purpose, Console& console);
// The last step of resolving a run, once its data is open: the adapter also trains the rows of markers that
// the base has never learned. `base` is null for a model from scratch.
void resolve_chat_markers(RunConfig& config, ResolvedFiles& files, const hf::StoredWeights* base,
                          const RunData& data, Console& console);

}  // namespace braid
