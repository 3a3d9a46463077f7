// Fits a run that is about to train to the memory that its ranks have, or refuses it.
#pragma once

#include "parallel/job/job.h"
#include "training/config/settings.h"

namespace braid {

// What a rank has on the leader's machine. Every process gets the same figures, and so makes the same
// choices.
RankMemory agreed_memory(Settings& settings, const Job& job);

// Refuses a config that cannot fit, whatever its data turns out to be. Call before any data is read.
void require_room(const RunConfig& config, RankMemory memory);

// Chooses what the config leaves open, once the lengths of its samples are known. Returns the line that says
// what was chosen, or nothing if nothing was open.
std::string fit_run(RunConfig& config, RankMemory memory);

}  // namespace braid
