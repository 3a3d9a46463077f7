// example_format.json: what a tuned model keeps of its run's settings, so that it is asked as it was taught.
#pragma once

#include "megatron_core/data/finetuning/example_format.h"

namespace braid {

// JSON, or nothing if there is nothing to keep. A run on pairs keeps what the `earlier` one had besides.
std::optional<std::string> stored_format(const FinetuningDataConfig& config,
                                         const std::optional<std::string>& earlier);
// Makes a run ask its prompts as the `stored` format does, unless the config says how.
void inherit_format(FinetuningDataConfig& config, const std::optional<std::string>& stored);
ExampleFormat restored_format(const std::optional<std::string>& stored);

}  // namespace braid
