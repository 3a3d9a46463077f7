#include "parallel/comm/late_ranks.h"

#include <fmt/core.h>

#include "megatron_core/support/text.h"

namespace braid {

std::string list_some(std::vector<std::string> names) {
  constexpr int64_t kMost = 4;
  if (const int64_t more = std::ssize(names) - kMost; more > 0) {
    names.resize(kMost);
    names.push_back(fmt::format("{} more", more));
  }
  return join(names, " and ");
}

std::string blame_late(const std::vector<std::string>& late) {
  if (late.empty()) return "every rank is waiting for another";
  return list_some(late) + (late.size() == 1 ? " is late" : " are late");
}

std::string blame_late(std::span<const std::atomic<bool>> is_waiting) {
  std::vector<std::string> late;
  for (size_t rank = 0; rank < is_waiting.size(); ++rank) {
    if (!is_waiting[rank]) late.push_back(fmt::format("rank {}", rank));
  }
  return blame_late(late);
}

}  // namespace braid
