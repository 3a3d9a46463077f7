// Makes the new prompts that a run's config asks for.
#pragma once

#include "megatron_core/io/console.h"
#include "models/peft/methods/prompt/prompt_method.h"
#include "models/peft/scheme.h"

namespace braid::prompt {

// The tokens whose embeddings a prompt starts as.
std::vector<int32_t> tokens_of(const std::string& text, const Tokenizer& tokenizer,
                               const peft::BaseModel& base);

// Adds the config's new tasks to a restored table, or to an empty spec. A new task that the table already has
// goes on training from its stored vectors.
void add_new_tasks(PromptSpec& spec, const TasksConfig& config, const peft::TokenizerSource& tokenizer,
                   const peft::BaseModel& base, Console& console);

}  // namespace braid::prompt
