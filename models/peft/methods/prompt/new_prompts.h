// From a config to the prompts that a run adds.
#pragma once

#include "megatron_core/io/console.h"
#include "models/peft/methods/prompt/prompt_method.h"

namespace braid::prompt {

// `scheme` is Prompt or PTuning.
PromptSpec leading_prompt(peft::Scheme scheme, const LeadingPromptConfig& config, const Tokenizer& tokenizer,
                          const peft::BaseModel& base);
// Adds the new tasks to a restored table, or to an empty spec. One that the table has goes on training.
void add_new_tasks(PromptSpec& spec, const TasksConfig& config, const Tokenizer& tokenizer,
                   const peft::BaseModel& base, Console& console);

}  // namespace braid::prompt
