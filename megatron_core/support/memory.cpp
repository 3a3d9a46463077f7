#include "megatron_core/support/memory.h"

#include <algorithm>
#include <fstream>
#include <optional>
#include <string>

namespace braid {
namespace {

// The number on the line that starts with `name`, in one of the kernel's lists.
std::optional<int64_t> number_listed(const char* path, std::string_view name) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(name)) return std::stoll(line.substr(name.size()));
  }
  return std::nullopt;
}

// Other ranks may be processes of the same container, so all of its processes count against its limit.
int64_t memory_left(bool with_swap) {
  int64_t left = INT64_MAX;
  if (const auto kilobytes = number_listed("/proc/meminfo", "MemAvailable:"))
    left = 1024 * (*kilobytes + (with_swap ? number_listed("/proc/meminfo", "SwapFree:").value_or(0) : 0));
  if (int64_t limit = 0; std::ifstream("/sys/fs/cgroup/memory.max") >> limit)
    left = std::min(left, limit - number_listed("/sys/fs/cgroup/memory.stat", "anon ").value_or(0));
  return std::max<int64_t>(left, 0);
}

}  // namespace

int64_t available_host_memory() { return memory_left(true); }

int64_t free_host_memory() { return memory_left(false); }

}  // namespace braid
