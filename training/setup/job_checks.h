// What the processes of a launcher's job must have in common, checked before they start to work together.
#pragma once

#include "training/setup/run.h"

namespace braid {

// Gives trainer.devices its default, and refuses a number of ranks that the job does not have.
void fit_to_job(Settings& settings, const Job& job);

// Each check below refuses on a process that differs from the leader. No check returns before all processes
// have passed it.
void require_same_config(const Run& run);
void require_shared_folder(const Job& job, const std::string& folder);

}  // namespace braid
