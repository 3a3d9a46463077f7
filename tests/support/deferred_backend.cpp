#include "tests/support/deferred_backend.h"

#include <sys/mman.h>

#include <functional>
#include <map>
#include <utility>
#include <vector>

namespace braid::test {
namespace {

class DeferredBackend final : public Backend {
 public:
  DeferredBackend(std::unique_ptr<Backend> inner, std::function<void(const kernel::Gemm&)> watch)
      : inner_(std::move(inner)), watch_(std::move(watch)) {}

  std::byte* reserve(int64_t bytes) override {
    std::byte* slab = inner_->reserve(bytes);
    slabs_[slab] = bytes;
    protect(PROT_NONE);
    return slab;
  }
  void unreserve(std::byte* slab, int64_t bytes) noexcept override {
    slabs_.erase(slab);
    inner_->unreserve(slab, bytes);
  }

  void read(const Tensor& tensor, void* host) override {
    queue_.emplace_back([&] { inner_->read(tensor, host); });
    synchronize();
  }
  void write(const void* host, const Tensor& tensor) override {
    const auto* bytes = static_cast<const char*>(host);
    queue_.emplace_back([this, tensor, copy = std::vector(bytes, bytes + tensor.bytes())] {
      inner_->write(copy.data(), tensor);
    });
  }
  void synchronize() override {
    protect(PROT_READ | PROT_WRITE);
    for (const auto& work : std::exchange(queue_, {})) work();
    protect(PROT_NONE);
  }

  void submit(kernel::Operation operation) override {
    if (const auto* gemm = std::get_if<const kernel::Gemm*>(&operation); gemm != nullptr && watch_)
      watch_(**gemm);
    std::visit([this](const auto* op) { queue_.emplace_back([this, copy = *op] { inner_->run(copy); }); },
               operation);
  }

 private:
  void protect(int access) const {
    for (const auto& [slab, bytes] : slabs_) mprotect(slab, bytes, access);
  }

  std::unique_ptr<Backend> inner_;
  std::function<void(const kernel::Gemm&)> watch_;
  std::map<std::byte*, int64_t> slabs_;
  std::vector<std::function<void()>> queue_;
};

}  // namespace

std::unique_ptr<Backend> make_deferred(std::unique_ptr<Backend> host_backend,
                                       const std::function<void(const kernel::Gemm&)>& watch) {
  return std::make_unique<DeferredBackend>(std::move(host_backend), watch);
}

}  // namespace braid::test
