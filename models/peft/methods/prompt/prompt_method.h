// Prompt tuning and p-tuning. One prompt before every example, and a table of them by task, differ only in
// where the data puts their virtual tokens and in how they are stored.
#pragma once

#include "models/peft/method.h"
#include "models/peft/methods/prompt/virtual_tokens.h"

namespace braid::prompt {

struct PromptSpec {
  std::string_view scheme = "prompt";
  VirtualPrompts places;
  std::vector<Prompt> prompts;  // the one that leads, or one for each task

  // Each takes the next free slots, and starts as a trainable prompt with no encoder.
  Prompt& add_leading(int64_t tokens);
  Prompt& add_task(const TaskTemplate& task);
};

peft::MethodPointer make_prompt_method(PromptSpec spec, const peft::BaseModel& base);

}  // namespace braid::prompt
