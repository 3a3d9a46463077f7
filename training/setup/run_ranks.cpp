#include "training/setup/run_ranks.h"

#include <algorithm>
#include <set>

#include "megatron_core/backend/cpu/cpu_backend.h"
#include "parallel/comm/staged_transport.h"
#include "parallel/comm/threads/thread_transport.h"
#include "parallel/gpu/gpu_module.h"

namespace braid {

namespace {

int ranks_on_same_cores(const RunConfig& config, const Job& job) {
  return job.is_alone() ? config.layout.ranks() : job.place().processes_on_same_cores;
}

int gpu_of(int rank_on_host, const GpuModule& module) {
  return rank_on_host % static_cast<int>(module.gpus().size());
}

}  // namespace

int threads_per_rank(const RunConfig& config, const Job& job) {
  return config.trainer.threads.value_or(std::max(1, cpu_cores() / ranks_on_same_cores(config, job)));
}

// A launcher may show each process all of its host's GPUs, or only its own.
bool each_rank_has_a_gpu(const RunConfig& config, const Job& job) {
  const GpuModule& module = *config.trainer.gpus;
  if (job.is_alone()) return config.layout.ranks() == 1;
  const std::vector<std::string> used =
      job.gather(module.gpus()[gpu_of(job.place().rank_on_host, module)].identity);
  return job.decide([&] { return std::set(used.begin(), used.end()).size() == used.size(); });
}

void run_ranks(const RunConfig& config, const std::function<void(const RankContext&)>& body,
               const RankHooks& hooks, const Job& job) {
  const int threads = threads_per_rank(config, job);
  const GpuModule* gpus = config.trainer.gpus;
  const bool uses_nccl = gpus != nullptr && each_rank_has_a_gpu(config, job);
  const GpuPeers peers{job.rank(), job.size(), config.trainer.timeout_s,
                       [&](const auto& work) { return job.lead(work); }};

  const auto rank = [&](Transport* on_host, int rank_on_host) {
    std::unique_ptr<Backend> backend = gpus != nullptr ? gpus->make_backend(gpu_of(rank_on_host, *gpus))
                                                       : make_cpu_backend({.threads = threads});
    Backend& unwrapped = *backend;
    Device device(hooks.wrap_backend ? hooks.wrap_backend(std::move(backend)) : std::move(backend));
    // The trial of fused attention frees memory, which waits for an idle GPU, so it comes before any traffic.
    if (const ModelShape& model = config.model.shape();
        gpus != nullptr && model.key_heads > 0 && config.model.attention_dropout() == 0)
      gpus->why_not_fused(unwrapped, config.trainer.compute_type(), model.head_size,
                          model.heads / model.key_heads);
    require(uses_nccl || on_host != nullptr, "the processes that braid has started share a GPU");
    std::unique_ptr<Transport> on_gpu;
    if (gpus != nullptr)
      on_gpu =
          uses_nccl ? gpus->make_transport(unwrapped, peers) : make_staged_transport(*on_host, unwrapped);
    Transport& transport = on_gpu ? *on_gpu : *on_host;
    const auto wrapped = hooks.wrap_transport ? hooks.wrap_transport(transport, device) : nullptr;
    const RankGroups groups(wrapped ? *wrapped : transport, config.layout);
    body({device, groups});
    device.backend().synchronize();
  };
  if (!job.is_alone()) return rank(job.transport().get(), job.place().rank_on_host);
  const int ranks = config.layout.ranks();
  run_on_threads(
      {.ranks = ranks, .timeout_s = config.trainer.timeout_s, .spin = ranks * threads <= cpu_cores()},
      [&](Transport& transport) { rank(&transport, transport.rank()); });
}

}  // namespace braid
