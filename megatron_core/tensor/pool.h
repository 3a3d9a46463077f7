// One rank's tensor memory: large slabs from the system, handed out best-fit and merged again when freed.
#pragma once

#include <array>
#include <cstddef>
#include <map>
#include <memory>
#include <set>
#include <utility>

#include "megatron_core/support/pinned.h"
#include "megatron_core/support/range.h"

namespace braid {

// The size of every slab is a multiple of kHugePage.
inline constexpr int64_t kHugePage = int64_t{2} << 20;

// Where a pool gets its slabs.
class SystemMemory : Pinned {
 public:
  virtual ~SystemMemory() = default;
  virtual std::byte* reserve(int64_t bytes) = 0;
  virtual void unreserve(std::byte* slab, int64_t bytes) noexcept = 0;
};

// What a tensor's memory is for. Under FSDP, `InUse` covers the unsharded weights and gradients of the
// layers that are running.
enum class Purpose { Weights, Gradients, OptimizerState, InUse, Activations };
inline constexpr std::array kPurposeNames{"weights", "gradients", "optimizer", "layers_in_use",
                                          "activations"};

// A freed block may be handed out again at once, because a backend runs its work in submission order.
// A pool belongs to one thread and outlives its blocks.
class Pool : Pinned {
 public:
  using ByPurpose = std::array<int64_t, kPurposeNames.size()>;

  struct Usage {
    int64_t in_use = 0;
    int64_t peak = 0;
    int64_t reserved = 0;  // taken from the system
    ByPurpose now{}, at_peak{};
  };

  explicit Pool(SystemMemory& system) : system_(system) {}
  ~Pool();

  std::shared_ptr<std::byte> allocate(int64_t bytes, Purpose purpose = Purpose::Activations);
  // Takes a slab of at least `bytes` from the system. `allocate` calls this when no free block is large
  // enough.
  void grow(int64_t bytes);
  const Usage& usage() const { return usage_; }

 private:
  using FreeBlocks = std::map<std::byte*, int64_t>;

  void release(std::byte* block, int64_t bytes);
  void add_free(std::byte* block, int64_t bytes);
  void remove_free(FreeBlocks::iterator block);

  SystemMemory& system_;
  std::map<std::byte*, int64_t> slabs_;
  FreeBlocks free_by_address_;
  std::set<std::pair<int64_t, std::byte*>> free_by_size_;
  Usage usage_;
};

}  // namespace braid
