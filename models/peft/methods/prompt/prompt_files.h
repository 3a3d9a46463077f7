// Trained prompts in files: a peft folder for a single prompt, and braid's own table for several tasks.
#pragma once

#include "models/peft/methods/prompt/prompt_method.h"
#include "models/peft/stored_adapter.h"

namespace braid::prompt {

inline constexpr const char* kTableType = "BRAID_PROMPT_TABLE";

// A table also gets a peft folder, under tasks/, for each task whose prompt comes before its text.
peft::StoredAdapter store_prompts(const PromptSpec& spec, const peft::BaseModel& base,
                                  const std::vector<std::vector<float>>& vectors);

// Restored prompts continue as plain prompts, whatever encoder made them. A table's prompts come back frozen.
PromptSpec restore_leading(peft::StoredAdapter& stored, const peft::BaseModel& base, HostTensors& own);
PromptSpec restore_table(peft::StoredAdapter& stored, const peft::BaseModel& base, HostTensors& own);

}  // namespace braid::prompt
