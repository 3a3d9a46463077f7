// The backend for NVIDIA GPUs. All of its work goes on one stream, and the host waits only to read.
#pragma once

#include "megatron_core/backend/backend.h"
#include "megatron_core/backend/cuda/attention.h"
#include "megatron_core/backend/cuda/delta_nets.h"
#include "megatron_core/backend/cuda/grouped_matmul.h"
#include "megatron_core/backend/cuda/kernels.h"
#include "megatron_core/backend/cuda/paged_attention.h"

namespace braid::cuda {

// Create the backend on the thread that will use it, after cudaSetDevice.
class CudaBackend final : public Backend {
 public:
  using FusedMaker = std::function<std::unique_ptr<FusedAttention>(Queue&)>;

  explicit CudaBackend(const FusedMaker& make_fused = make_fused_attention,
                       int64_t attention_workspace = kAttentionScratchBytes);

  Queue& queue() { return queue_; }
  Matmul& matmul() { return matmul_; }
  GroupedMatmul& grouped_matmul() { return grouped_matmul_; }
  Attention& attention() { return attention_; }
  PagedAttention& paged_attention() { return paged_attention_; }
  DeltaNets& delta_nets() { return delta_nets_; }

  std::byte* reserve(int64_t bytes) override;
  void unreserve(std::byte* slab, int64_t bytes) noexcept override;
  void read(const Tensor& tensor, void* host) override;
  void write(const void* host, const Tensor& tensor) override;
  void synchronize() override;

  void submit(kernel::Operation operation) override;
  std::function<double()> submit_timed(kernel::Operation operation) override;

  BackendTraits traits() const override { return kGpuTraits; }
  int64_t free_bytes() const override;
  void keep_rows_apart(bool apart) override { queue_.keep_rows_apart(apart); }
  double seconds_at_peak() const override { return peak_flops_ > 0 ? flops_ / peak_flops_ : 0; }

 private:
  void execute(const kernel::Gemm& op) { matmul_.run(op); }
  void execute(const kernel::LeafGemm& op) {
    matmul_.run(op);
    if (op.rounding) execute(*op.rounding);
  }
  void execute(const kernel::GroupedGemm& op) { grouped_matmul_.run(op); }
  void execute(const kernel::Attention& op) { attention_.run(op); }
  void execute(const kernel::AttentionBackward& op) { attention_.run(op); }
  void execute(const kernel::PagedAttention& op) { paged_attention_.run(op); }
  void execute(const kernel::DeltaRule& op) { delta_nets_.run(op); }
  void execute(const kernel::DeltaRuleBackward& op) { delta_nets_.run(op); }
  void execute(const auto& op) { cuda::run(queue_, op); }

  std::byte* stage(int64_t bytes);

  // Copies pass through page-locked memory, since CUDA may wait for the stream before
  // copying pageable memory.
  std::unique_ptr<void, cudaError_t (*)(void*)> staging_{nullptr, cudaFreeHost};
  int64_t staged_ = 0;  // bytes that queued copies may still use
  Queue queue_{Queue::Priority::Computation};
  Matmul matmul_{queue_};
  GroupedMatmul grouped_matmul_{*this, queue_, matmul_};
  std::unique_ptr<FusedAttention> fused_;
  Attention attention_;
  PagedAttention paged_attention_{*this, queue_, matmul_, *fused_};
  DeltaNets delta_nets_{*this, queue_, matmul_};
  double peak_flops_;
  double flops_ = 0;
};

}  // namespace braid::cuda
