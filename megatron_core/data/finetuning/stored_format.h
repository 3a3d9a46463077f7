// example_format.json: what a tuned model keeps of its run's settings, so that it is asked as it was taught.
#pragma once

#include "megatron_core/data/finetuning/example_format.h"

namespace braid {

// JSON, or nothing if there is nothing to keep. Pairs have no template, so a run on them keeps the `earlier`
// one.
std::optional<std::string> stored_format(const FinetuningDataConfig& config,
                                         const std::optional<std::string>& earlier);
ExampleFormat restored_format(const std::optional<std::string>& stored);

}  // namespace braid
