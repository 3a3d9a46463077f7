#include "megatron_core/backend/cpu/host_sum.h"

#include <array>

#include "megatron_core/backend/cpu/team.h"

namespace braid {
namespace {

constexpr int64_t kRun = 1024;

void add_exact_terms(std::span<const std::byte* const> terms, int64_t count, double* out) {
  std::array<double, kRun> sums;
  for (int64_t first = 0; first < count; first += kRun) {
    const int64_t length = block_at(first, kRun, count).size();
    std::fill_n(sums.begin(), length, 0);
    for (const std::byte* term : terms)
      cpu::add_sums(sums.data(), reinterpret_cast<const double*>(term) + first, sums.data(), length);
    std::copy_n(sums.begin(), length, out + first);
  }
}

}  // namespace

void sum_on_host(DType dtype, std::span<const std::byte* const> terms, int64_t count, std::byte* out) {
  if (dtype == DType::Float64) return add_exact_terms(terms, count, reinterpret_cast<double*>(out));
  const cpu::VectorKernels& kernels = cpu::supported_vector_kernels().front();
  std::array<float, kRun> sums;
  std::array<float, kRun> widened;
  for (int64_t first = 0; first < count; first += kRun) {
    const int64_t length = block_at(first, kRun, count).size();
    const int64_t offset = first * size_of(dtype);
    kernels.widen(dtype, terms.front() + offset, sums.data(), length);
    for (const std::byte* term : terms.subspan(1)) {
      kernels.widen(dtype, term + offset, widened.data(), length);
      kernels.add_scaled(sums.data(), widened.data(), 1, sums.data(), length);
    }
    kernels.narrow(sums.data(), dtype, out + offset, length);
  }
}

}  // namespace braid
