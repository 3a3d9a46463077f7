#include "megatron_core/tensor/pool.h"

#include <sanitizer/asan_interface.h>

#include <algorithm>

namespace braid {
namespace {

constexpr int64_t kAlignment = 256;
constexpr int64_t kLargestSharedSlab = int64_t{64} << 20;

}  // namespace

Pool::~Pool() {
  for (const auto& [slab, bytes] : slabs_) {
    ASAN_UNPOISON_MEMORY_REGION(slab, bytes);
    system_.unreserve(slab, bytes);
  }
}

std::shared_ptr<std::byte> Pool::allocate(int64_t bytes, Purpose purpose) {
  const int64_t rounded = round_up(std::max<int64_t>(bytes, 1), kAlignment);
  if (free_by_size_.empty() || free_by_size_.rbegin()->first < rounded) grow(rounded);
  const auto [available, block] = *free_by_size_.lower_bound({rounded, nullptr});
  remove_free(free_by_address_.find(block));
  if (available > rounded) add_free(block + rounded, available - rounded);

  usage_.in_use += rounded;
  int64_t& for_purpose = usage_.now[static_cast<size_t>(purpose)];
  for_purpose += rounded;
  if (usage_.in_use > usage_.peak) {
    usage_.peak = usage_.in_use;
    usage_.at_peak = usage_.now;
  }
  ASAN_UNPOISON_MEMORY_REGION(block, bytes);
  return {block, [this, rounded, &for_purpose](std::byte* freed) {
            for_purpose -= rounded;
            release(freed, rounded);
          }};
}

// Slabs double with the pool, up to a size of kLargestSharedSlab unless one block needs more. A small rank
// therefore stays small, and a large rank has few slab ends to waste.
void Pool::grow(int64_t bytes) {
  const int64_t size = round_up(std::max(bytes, std::min(usage_.reserved, kLargestSharedSlab)), kHugePage);
  std::byte* slab = system_.reserve(size);
  ASAN_POISON_MEMORY_REGION(slab, size);
  slabs_.emplace(slab, size);
  usage_.reserved += size;
  add_free(slab, size);
}

void Pool::release(std::byte* block, int64_t bytes) {
  ASAN_POISON_MEMORY_REGION(block, bytes);
  usage_.in_use -= bytes;
  if (const auto next = free_by_address_.find(block + bytes);
      next != free_by_address_.end() && !slabs_.contains(next->first)) {
    bytes += next->second;
    remove_free(next);
  }
  if (auto previous = free_by_address_.lower_bound(block);
      previous != free_by_address_.begin() && !slabs_.contains(block)) {
    --previous;
    if (previous->first + previous->second == block) {
      block = previous->first;
      bytes += previous->second;
      remove_free(previous);
    }
  }
  add_free(block, bytes);
}

void Pool::add_free(std::byte* block, int64_t bytes) {
  free_by_address_.emplace(block, bytes);
  free_by_size_.emplace(bytes, block);
}

void Pool::remove_free(FreeBlocks::iterator block) {
  free_by_size_.erase({block->second, block->first});
  free_by_address_.erase(block);
}

}  // namespace braid
