#include "megatron_core/backend/cuda/cuda_backend.h"

#include <fmt/core.h>

#include <cstring>

#include "megatron_core/support/memory.h"

namespace braid::cuda {
namespace {

constexpr int64_t kStagingBytes = int64_t{32} << 20;

// The current GPU's dense 16-bit FLOP/s by NVIDIA's data sheets, or 0 if it is not known. The first match
// counts.
double peak_flops_of_gpu() {
  constexpr std::array<std::pair<std::string_view, double>, 8> kPeaks{{{"MIG", 0},
                                                                       {"H100 PCIe", 756e12},
                                                                       {"H100 NVL", 835e12},
                                                                       {"H200 NVL", 835e12},
                                                                       {"H100", 989e12},
                                                                       {"H200", 989e12},
                                                                       {"NVIDIA A100", 312e12},
                                                                       {"L40S", 362e12}}};
  int gpu = 0;
  cudaDeviceProp properties{};
  check(cudaGetDevice(&gpu), "cudaGetDevice");
  check(cudaGetDeviceProperties(&properties, gpu), "cudaGetDeviceProperties");
  for (const auto& [name, peak] : kPeaks) {
    if (std::string_view(properties.name).find(name) != std::string_view::npos) return peak;
  }
  return 0;
}

}  // namespace

CudaBackend::CudaBackend(const FusedMaker& make_fused, int64_t attention_workspace)
    : fused_(make_fused(queue_)),
      attention_(*this, queue_, matmul_, *fused_, attention_workspace),
      peak_flops_(peak_flops_of_gpu()) {
  void* staging = nullptr;
  check(cudaMallocHost(&staging, kStagingBytes), "cudaMallocHost");
  staging_.reset(staging);
}

void CudaBackend::submit(kernel::Operation operation) {
  flops_ += kernel::work_of(operation).matrix_flops;
  std::visit([this](const auto* op) { execute(*op); }, operation);
}

std::function<double()> CudaBackend::submit_timed(kernel::Operation operation) {
  const auto start = std::make_shared<Event>(Event::Use::Timing);
  const auto end = std::make_shared<Event>(Event::Use::Timing);
  queue_.record(*start);
  submit(operation);
  queue_.record(*end);
  return [start, end] { return end->seconds_after(*start); };
}

int64_t CudaBackend::free_bytes() const {
  size_t free = 0, total = 0;
  check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  return static_cast<int64_t>(free);
}

std::byte* CudaBackend::reserve(int64_t bytes) {
  void* slab = nullptr;
  const cudaError_t code = cudaMalloc(&slab, bytes);
  if (size_t free = 0, total = 0;
      code == cudaErrorMemoryAllocation && cudaMemGetInfo(&free, &total) == cudaSuccess)
    throw OutOfMemory(fmt::format("{} MB of the GPU's {} MB are free", free >> 20, total >> 20));
  check(code, "cudaMalloc");
  return static_cast<std::byte*>(slab);
}

void CudaBackend::unreserve(std::byte* slab, int64_t /*bytes*/) noexcept { cudaFree(slab); }

std::byte* CudaBackend::stage(int64_t bytes) {
  if (staged_ + bytes > kStagingBytes) synchronize();
  std::byte* room = static_cast<std::byte*>(staging_.get()) + staged_;
  staged_ += round_up(bytes, 16);
  return room;
}

void CudaBackend::read(const Tensor& tensor, void* host) {
  if (tensor.bytes() == 0) synchronize();
  for (int64_t first = 0; first < tensor.bytes(); first += kStagingBytes) {
    const int64_t bytes = block_at(first, kStagingBytes, tensor.bytes()).size();
    std::byte* room = stage(bytes);
    check(cudaMemcpyAsync(room, tensor.flat().address() + first, bytes, cudaMemcpyDeviceToHost,
                          queue_.stream()),
          "cudaMemcpyAsync");
    synchronize();
    std::memcpy(static_cast<std::byte*>(host) + first, room, bytes);
  }
}

void CudaBackend::write(const void* host, const Tensor& tensor) {
  for (int64_t first = 0; first < tensor.bytes(); first += kStagingBytes) {
    const int64_t bytes = block_at(first, kStagingBytes, tensor.bytes()).size();
    std::byte* room = stage(bytes);
    std::memcpy(room, static_cast<const std::byte*>(host) + first, bytes);
    check(cudaMemcpyAsync(tensor.flat().address() + first, room, bytes, cudaMemcpyHostToDevice,
                          queue_.stream()),
          "cudaMemcpyAsync");
  }
}

// A Device's destructor calls this function, perhaps while unwinding from an error that CUDA
// would report again.
void CudaBackend::synchronize() {
  if (std::uncaught_exceptions() == 0) queue_.synchronize();
  staged_ = 0;
}

}  // namespace braid::cuda
