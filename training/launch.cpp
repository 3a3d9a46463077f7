#include "training/launch.h"

#include <algorithm>

#include "megatron_core/backend/cpu/cpu_backend.h"
#include "parallel/comm/thread_transport.h"

namespace braid {

namespace {

int ranks_on_same_cores(const RunConfig& config, const Job& job) {
  return job.is_alone() ? config.layout.ranks() : job.processes_on_same_cores();
}

}  // namespace

int threads_per_rank(const RunConfig& config, const Job& job) {
  return config.trainer.threads.value_or(std::max(1, cpu_cores() / ranks_on_same_cores(config, job)));
}

void launch(const RunConfig& config, const std::function<void(const RankContext&)>& body,
            const RankHooks& hooks, const Job& job) {
  const int threads = threads_per_rank(config, job);
  const auto rank = [&](Transport& transport) {
    std::unique_ptr<Backend> backend = make_cpu_backend({.threads = threads});
    Device device(hooks.wrap_backend ? hooks.wrap_backend(std::move(backend)) : std::move(backend));
    const auto wrapped = hooks.wrap_transport ? hooks.wrap_transport(transport, device) : nullptr;
    const RankGroups groups(wrapped ? *wrapped : transport, config.layout);
    body({device, groups});
  };
  if (!job.is_alone()) return rank(*job.transport());
  const int ranks = config.layout.ranks();
  run_on_threads(
      {.ranks = ranks, .timeout_s = config.trainer.timeout_s, .spin = ranks * threads <= cpu_cores()}, rank);
}

}  // namespace braid
