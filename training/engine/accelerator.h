// Whether a run uses GPUs, and the processes that it then needs.
#pragma once

#include "megatron_core/backend/attention_load.h"
#include "parallel/job/job.h"
#include "training/config/run_config.h"

namespace braid {

// Call before the config is resolved. Throws config::Conflict if the config demands a GPU and there is none.
void choose_accelerator(TrainerConfig& trainer);

// If the config has several ranks and this host has a GPU for each, starts a process for each rank.
Job start_job_for_gpus(const RunConfig& config);

// What each rank of the run asks of attention.
std::vector<AttentionLoad> attention_loads(const RunConfig& config);

}  // namespace braid
