#include "megatron_core/backend/dry/dry_backend.h"

#include <sys/mman.h>

#include <algorithm>

#include "megatron_core/support/memory.h"

namespace braid {
namespace {

class DryBackend final : public Backend {
 public:
  DryBackend(OperationWatcher watcher, const BackendTraits& traits)
      : watcher_(std::move(watcher)), traits_(traits) {
    traits_.is_dry = true;
  }

  // Reserves addresses with no pages behind them, so that any access is a fault.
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

  void submit(kernel::Operation operation) override { watcher_(operation); }
  BackendTraits traits() const override { return traits_; }

 private:
  OperationWatcher watcher_;
  BackendTraits traits_;
};

}  // namespace

std::unique_ptr<Backend> make_dry_backend(OperationWatcher watcher, const BackendTraits& traits) {
  return std::make_unique<DryBackend>(std::move(watcher), traits);
}

}  // namespace braid
