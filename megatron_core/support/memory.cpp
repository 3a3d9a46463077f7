#include "megatron_core/support/memory.h"

#include <algorithm>
#include <fstream>
#include <optional>
#include <string>

namespace braid {
namespace {

// The size, in bytes, on the line that starts with `name` in a /proc file. The file lists sizes in kB.
std::optional<int64_t> bytes_listed(const char* path, std::string_view name) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(name)) return std::stoll(line.substr(name.size())) * 1024;
  }
  return std::nullopt;
}

}  // namespace

int64_t available_host_memory() {
  int64_t available = INT64_MAX;
  if (const auto free = bytes_listed("/proc/meminfo", "MemAvailable:"))
    available = *free + bytes_listed("/proc/meminfo", "SwapFree:").value_or(0);
  if (int64_t limit = 0; std::ifstream("/sys/fs/cgroup/memory.max") >> limit)
    available = std::min(available, limit - bytes_listed("/proc/self/status", "RssAnon:").value_or(0));
  return std::max<int64_t>(available, 0);
}

}  // namespace braid
