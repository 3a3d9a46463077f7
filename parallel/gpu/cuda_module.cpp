#include <cublasLt.h>
#include <nccl.h>

#include "megatron_core/backend/cuda/cuda_backend.h"
#include "megatron_core/backend/cuda/invariance_trial.h"
#include "megatron_core/support/error.h"
#include "parallel/comm/nccl/nccl_transport.h"

namespace braid {
namespace {

class CudaModule final : public GpuModule {
 public:
  std::vector<GpuInfo> gpus() const override {
    int count = 0;
    cuda::check(cudaGetDeviceCount(&count), "CUDA");
    if (count == 0) fail("CUDA finds no GPU");
    std::vector<GpuInfo> gpus;
    for (int gpu = 0; gpu < count; ++gpu) {
      cudaDeviceProp properties{};
      cuda::check(cudaGetDeviceProperties(&properties, gpu), "cudaGetDeviceProperties");
      if (properties.major < 8)
        fail("{} has compute capability {}.{}, and braid needs 8.0", properties.name, properties.major,
             properties.minor);
      gpus.push_back({properties.name,
                      {properties.uuid.bytes, sizeof properties.uuid.bytes},
                      static_cast<int64_t>(properties.totalGlobalMem),
                      properties.major});
    }
    return gpus;
  }

  std::string library_versions() const override {
    int driver = 0;
    int runtime = 0;
    int nccl = 0;
    cudaDriverGetVersion(&driver);
    cudaRuntimeGetVersion(&runtime);
    ncclGetVersion(&nccl);
    return fmt::format("CUDA driver {}, runtime {}, cuBLASLt {}, NCCL {}", driver, runtime,
                       cublasLtGetVersion(), nccl);
  }

  std::unique_ptr<Backend> make_backend(int gpu) const override {
    cuda::check(cudaSetDevice(gpu), "cudaSetDevice");
    return std::make_unique<cuda::CudaBackend>();
  }

  std::unique_ptr<Transport> make_transport(Backend& backend, const GpuPeers& peers) const override {
    return nccl::make_transport(dynamic_cast<cuda::CudaBackend&>(backend).queue(), peers);
  }

  std::string make_invariant(Backend& backend, const ProductTrial& trial) const override {
    auto& on_gpu = dynamic_cast<cuda::CudaBackend&>(backend);
    on_gpu.matmul().make_invariant();
    on_gpu.attention().make_invariant();
    return cuda::find_variation(on_gpu, trial);
  }

  std::string prepare_attention(Backend& backend, const AttentionLoad& load) const override {
    return dynamic_cast<cuda::CudaBackend&>(backend).attention().prepare(load);
  }

  std::string try_fused_attention(Backend& backend, bool is_ragged) const override {
    return dynamic_cast<cuda::CudaBackend&>(backend).attention().why_not_fused(
        {DType::BFloat16, 64, 2, is_ragged ? cuda::FusedForm::Ragged : cuda::FusedForm::Dense});
  }

  std::string prepare_experts(Backend& backend, DType dtype) const override {
    return dynamic_cast<cuda::CudaBackend&>(backend).grouped_matmul().prepare(dtype);
  }

  std::string try_batched_delta(Backend& backend, const DeltaLoad& load, bool generates) const override {
    return dynamic_cast<cuda::CudaBackend&>(backend).delta_nets().why_not_batched(load, generates);
  }

  std::string prepare_paged_attention(Backend& backend, const AttentionLoad& load, int64_t sequences,
                                      int64_t tokens) const override {
    return dynamic_cast<cuda::CudaBackend&>(backend).paged_attention().prepare(load, sequences, tokens);
  }

  std::string try_rows_apart(Backend& backend, const ProductTrial& trial) const override {
    return cuda::find_variation_of_rows(dynamic_cast<cuda::CudaBackend&>(backend), trial);
  }
};

}  // namespace
}  // namespace braid

const braid::GpuModule* braid_gpu_module() {
  static const braid::CudaModule module;
  return &module;
}
