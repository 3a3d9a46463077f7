// The datasets of a run that fine-tunes on examples.
#pragma once

#include "megatron_core/data/finetuning/finetuning_config.h"
#include "megatron_core/data/finetuning/task.h"
#include "megatron_core/data/run_data.h"

namespace braid {

// Loads the training and validation examples. Prints the first example of each task with its scored tokens
// marked, and how many examples were truncated and skipped.
RunData load_finetuning_data(const FinetuningDataConfig& config, const VirtualPrompts& prompts,
                             const DataContext& context);

}  // namespace braid
