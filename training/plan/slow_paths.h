// The layers of a planned run that would leave a GPU's fast paths. engine/detours.h has their prices.
#pragma once

#include "megatron_core/io/console.h"
#include "megatron_core/io/json_fwd.h"
#include "training/config/run_config.h"

namespace braid::plan {

// Both give nothing for a run on the CPU.
void print_slow_paths(const RunConfig& config, Console& console);
Json slow_paths_as_json(const RunConfig& config);

}  // namespace braid::plan
