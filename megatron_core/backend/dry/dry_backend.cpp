#include "megatron_core/backend/dry/dry_backend.h"

#include <sys/mman.h>

#include <algorithm>
#include <map>
#include <vector>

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
  void unreserve(std::byte* segment, int64_t bytes) noexcept override { munmap(segment, bytes); }

  void read(const Tensor& tensor, void* host) override {
    std::fill_n(static_cast<std::byte*>(host), tensor.bytes(), std::byte{});
  }
  // Attention's cost depends on its segments, so any integers that could be their offsets are remembered.
  void write(const void* host, const Tensor& tensor) override {
    if (tensor.dtype() != DType::Int32) return;
    const auto* values = static_cast<const int32_t*>(host);
    double& pairs = visible_pairs_[tensor.address()] = 0;
    for (int64_t i = 1; i < tensor.size() && values[i] > values[i - 1]; ++i) {
      const double length = values[i] - values[i - 1];
      pairs += length * (length + 1) / 2;
    }
  }
  void synchronize() override {}

  void submit(const op::Gemm& op) {
    flops_ += 2 * static_cast<double>(op.a.size()) * static_cast<double>(op.out.columns());
  }
  void submit(const op::Attention& op) { flops_ += 2 * product_of(op); }
  // The scores again, and the gradients of the weights, values, queries and keys.
  void submit(const op::AttentionBackward& op) { flops_ += 5 * product_of(op.forward); }
  void submit(const auto& /*op*/) {}

 private:
  double product_of(const op::Attention& op) const {
    return 2 * visible_pairs_.at(op.segment_offsets.address()) * static_cast<double>(op.query.columns());
  }

  double& flops_;
  std::map<const std::byte*, double> visible_pairs_;
};

}  // namespace

std::unique_ptr<Backend> make_dry_backend(double& flops) { return std::make_unique<DryBackend>(flops); }

}  // namespace braid
