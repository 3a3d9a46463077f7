// `braid generate`: answers one prompt, a file of records, or a chat on standard input.
#pragma once

#include "generation/text/text_model.h"
#include "training/answering/loaded_models.h"

namespace braid {

struct GenerateOptions {
  ModelSources sources;
  AskingOptions asking;
  GenerationChoices choices;
  TypedPrompt prompt;
  std::optional<std::string> input;  // a file, folder or glob of records, or "-" for standard input
  std::optional<std::string> output;
  bool overwrites = false;  // the output may replace any file but the input, and not only earlier predictions
  int64_t batch_size = 64;
  int64_t samples = 1;  // answers to each question
  int64_t seed = 1234;
  bool keeps_special_tokens = false;
  bool emits_to_terminal = false;

  bool has_prompt() const { return prompt.text || !prompt.fields.empty(); }
  bool is_live_chat() const { return asking.chat && !has_prompt() && !input; }
};

// Gets the results as they come, in whole characters.
using Emit = std::function<void(std::string_view)>;

// Every process of the job calls this, and the leading one emits. `job` and `console` are as for
// LoadedModels.
void generate(const GenerateOptions& options, Job& job, const Emit& emit, Console& console);

}  // namespace braid
