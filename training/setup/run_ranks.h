// Starts a run's ranks, each with its device and its groups.
#pragma once

#include <functional>

#include "parallel/job/job.h"
#include "training/config/run_config.h"

namespace braid {

// Ways to put something else under a rank, for tests and tools. Each is called on that rank's thread.
struct RankHooks {
  std::function<std::unique_ptr<Backend>(std::unique_ptr<Backend>)> wrap_backend;
  std::function<std::unique_ptr<Transport>(Transport&, Device&)> wrap_transport;
};

int threads_per_rank(const RunConfig& config, const Job& job);
// In a run on GPUs. They then talk through NCCL, and otherwise through the host. Every process must ask.
bool each_rank_has_a_gpu(const RunConfig& config, const Job& job);

// Runs this process's ranks: its one in a launcher's job, or else all, as threads. If one fails, all stop,
// and its exception is rethrown.
void run_ranks(const RunConfig& config, const std::function<void(const RankContext&)>& body,
               const RankHooks& hooks = {}, const Job& job = {});

}  // namespace braid
