// From a config to the prompts that a run adds.
#pragma once

#include "megatron_core/io/console.h"
#include "models/prompt/prompt_method.h"

namespace braid::prompt {

// `scheme` is Prompt or PTuning.
PromptPlan plan_leading(peft::Scheme scheme, const LeadingPromptConfig& config, const Tokenizer& tokenizer,
                        const peft::BaseModel& base);
// Adds the new tasks to a restored table, or to an empty plan. One that the table has goes on training.
void add_new_tasks(PromptPlan& plan, const TasksConfig& config, const Tokenizer& tokenizer,
                   const peft::BaseModel& base, Console& console);

}  // namespace braid::prompt
