// The method behind prompt tuning and p-tuning. It serves a single prompt before every example, and a table
// with a prompt for each task. The two differ only in where the data puts the virtual tokens, and in how they
// are stored.
#pragma once

#include "models/peft/method.h"
#include "models/peft/methods/prompt/virtual_tokens.h"

namespace braid::prompt {

struct PromptSpec {
  std::string_view scheme = "prompt";
  VirtualPrompts places;
  std::vector<Prompt> prompts;  // the single leading prompt, or a prompt for each task

  // Each function adds a prompt that takes the next free slots, is trainable, and has no encoder yet.
  Prompt& add_leading(int64_t tokens);
  Prompt& add_task(const TaskTemplate& task);
};

peft::MethodPointer make_prompt_method(PromptSpec spec, const peft::BaseModel& base);

}  // namespace braid::prompt
