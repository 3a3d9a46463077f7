// Whether a run uses GPUs, and the processes that it then needs.
#pragma once

#include "parallel/job/job.h"
#include "training/config/run_config.h"

namespace braid {

// Before the config is resolved. Throws config::Conflict if it demands a GPU and there is none.
void choose_accelerator(TrainerConfig& trainer);

// If there is a GPU here for each of the config's several ranks, starts a process for each.
Job start_job_for_gpus(const RunConfig& config);

// Which path a run on GPUs will take, and why.
std::string describe_attention(const RunConfig& config);

}  // namespace braid
