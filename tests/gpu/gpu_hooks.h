// Puts the ranks of a test's run on the stand-in for a GPU.
#pragma once

#include <future>

#include "megatron_core/backend/cuda/cuda_backend.h"
#include "parallel/comm/nccl/nccl_transport.h"
#include "training/engine/run_ranks.h"

namespace braid::test {

// Ranks are threads, with a stand-in GPU each and NCCL between them. The hooks serve one launch.
inline RankHooks gpu_hooks(double timeout_s = 60) {
  set_environment_for_gpu_traffic();
  const auto id = std::make_shared<std::promise<std::string>>();
  return {
      .wrap_backend = [](std::unique_ptr<Backend> /*cpu*/) { return std::make_unique<cuda::CudaBackend>(); },
      .wrap_transport =
          [id, timeout_s, told = id->get_future().share()](Transport& threads, Device& device) {
            const auto lead = [&](const std::function<std::string()>& work) {
              if (threads.rank() == 0) id->set_value(work());
              return told.get();
            };
            return nccl::make_transport(dynamic_cast<cuda::CudaBackend&>(device.backend()).queue(),
                                        {threads.rank(), threads.size(), timeout_s, lead});
          }};
}

inline RankHooks exact_gpu_hooks() {
  RankHooks hooks = gpu_hooks();
  hooks.wrap_backend = [](std::unique_ptr<Backend> /*cpu*/) {
    auto backend = std::make_unique<cuda::CudaBackend>();
    backend->matmul().make_invariant();
    backend->attention().make_invariant();
    return backend;
  };
  return hooks;
}

}  // namespace braid::test
