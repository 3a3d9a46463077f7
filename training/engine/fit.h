// Fitting a run to its memory, by dry runs: what the config leaves open is chosen so that a step fits, and
// for a config that cannot fit, the nearest one that does is found.
#pragma once

#include "training/config/settings.h"

namespace braid::plan {

// What each rank has on this machine. Call after choose_accelerator.
RankMemory memory_of_rank(const RunConfig& config, bool ranks_share_gpus);

// Chooses the least recompute that fits if the config has `auto`, and with it the largest micro-batch if
// that is unset. If nothing fits, it chooses what needs least. Returns the step's peak, if it is within
// `bytes`.
std::optional<int64_t> fit_to_memory(RunConfig& config, int64_t bytes);

// Says what a step needs, and gives the fewest overrides with which it fits in `bytes`, if there are any.
std::string describe_misfit(const RunConfig& config, int64_t bytes);

// "selective recompute", "full recompute of 3 layers on each stage", and so on.
std::string describe_recompute(const TrainerConfig& trainer);

}  // namespace braid::plan
