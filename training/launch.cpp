#include "training/launch.h"

#include <algorithm>

#include "megatron_core/backend/cpu/cpu_backend.h"
#include "parallel/comm/thread_transport.h"

namespace braid {

int threads_per_rank(const RunConfig& config) {
  return config.trainer.threads.value_or(std::max(1, cpu_cores() / config.layout.devices));
}

void launch(const RunConfig& config, const std::function<void(const RankContext&)>& body,
            const RankHooks& hooks) {
  const int threads = threads_per_rank(config);
  const ThreadWorld world{.ranks = config.layout.devices,
                          .timeout_s = config.trainer.timeout_s,
                          .spin = config.layout.devices * threads <= cpu_cores()};
  run_on_threads(world, [&](Transport& transport) {
    std::unique_ptr<Backend> backend = make_cpu_backend({.threads = threads});
    Device device(hooks.wrap_backend ? hooks.wrap_backend(std::move(backend)) : std::move(backend));
    const auto wrapped = hooks.wrap_transport ? hooks.wrap_transport(transport, device) : nullptr;
    const RankGroups groups(wrapped ? *wrapped : transport, config.layout);
    body({device, groups});
  });
}

}  // namespace braid
