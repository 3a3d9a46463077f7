// Starts a run's ranks, each with its device and its groups.
#pragma once

#include <functional>

#include "parallel/job/job.h"
#include "training/config/run_config.h"

namespace braid {

struct GeneratorLimits;

// Hooks that wrap a rank's backend or transport, for tests and tools. Each hook runs on that rank's thread.
struct RankHooks {
  std::function<std::unique_ptr<Backend>(std::unique_ptr<Backend>)> wrap_backend;
  std::function<std::unique_ptr<Transport>(Transport&, Device&)> wrap_transport;
  // On GPUs, rank 0 says here which path its attention takes.
  Console* console = nullptr;
  // One rank sends nothing, so it starts NCCL only if this is set.
  bool always_starts_nccl = false;
  // Set if the ranks only generate. Their devices are then prepared for that, and not for training.
  const GeneratorLimits* generates = nullptr;
};

int threads_per_rank(const RunConfig& config, const Job& job);
// Only for a run on GPUs. Ranks that each have a GPU talk through NCCL; otherwise they talk through the host.
// Every process must call this.
bool each_rank_has_a_gpu(const RunConfig& config, const Job& job);
// How many ranks take their memory from the same host or GPU. Every process must call this.
int ranks_sharing_memory(const RunConfig& config, const Job& job);

// Runs `body` on this process's ranks: a single rank in a launcher's job, or else all ranks, as threads. If a
// rank fails, all ranks stop, and its exception is rethrown.
void run_ranks(const RunConfig& config, const std::function<void(const RankContext&)>& body,
               const RankHooks& hooks = {}, const Job& job = {});

}  // namespace braid
