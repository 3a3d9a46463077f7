// Whether a run uses GPUs, and the processes that it then needs.
#pragma once

#include "parallel/comm/job.h"
#include "training/run_config.h"

namespace braid {

// Before the config is resolved. Throws config::Conflict if it demands a GPU and there is none.
void choose_accelerator(TrainerConfig& trainer);

// Joins the job that this process was started in. Without one, and if the config has a GPU here for each of
// several ranks, starts a process for each.
Job join_or_start_job(const std::string& config_path, const std::vector<std::string>& overrides);

// Which path a run on GPUs will take, and why.
std::string describe_attention(const RunConfig& config);

}  // namespace braid
