#include "megatron_core/backend/dry/dry_backend.h"

#include <sys/mman.h>

#include <algorithm>

#include "megatron_core/backend/uniform_backend.h"
#include "megatron_core/support/memory.h"

namespace braid {
namespace {

class DryBackend final : public UniformBackend<DryBackend> {
 public:
  explicit DryBackend(double& flops) : flops_(flops) {}

  // Addresses with no pages behind them, so that following one is a fault.
  std::byte* reserve(int64_t bytes) override {
    void* mapping = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED) throw OutOfMemory("even its addresses are more than the system has");
    return static_cast<std::byte*>(mapping);
  }
  void unreserve(std::byte* slab, int64_t bytes) noexcept override { munmap(slab, bytes); }

  void read(const Tensor& tensor, void* host) override {
    std::fill_n(static_cast<std::byte*>(host), tensor.bytes(), std::byte{});
  }
  void write(const void* /*host*/, const Tensor& /*tensor*/) override {}
  void synchronize() override {}

  void submit(const kernel::Gemm& op) {
    flops_ += 2 * static_cast<double>(op.a.size()) * static_cast<double>(op.out.columns());
  }
  void submit(const kernel::Attention& op) { flops_ += 2 * product_of(op); }
  // The scores again, and the gradients of the weights, values, queries and keys.
  void submit(const kernel::AttentionBackward& op) { flops_ += 5 * product_of(op.forward); }
  void submit(const auto& /*op*/) {}

 private:
  static double product_of(const kernel::Attention& op) {
    double flops = 0;
    for (size_t i = 1; i < op.segment_offsets.size(); ++i) {
      const double length = op.segment_offsets[i] - op.segment_offsets[i - 1];
      flops += length * (length + 1) * static_cast<double>(op.query.columns());
    }
    return flops;
  }

  double& flops_;
};

}  // namespace

std::unique_ptr<Backend> make_dry_backend(double& flops) { return std::make_unique<DryBackend>(flops); }

}  // namespace braid
