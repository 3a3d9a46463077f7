// How a timeout names the ranks that hold a job up. A rank that is waited for may itself be waiting, so the
// late ranks are those that wait for nobody.
#pragma once

#include <atomic>
#include <span>
#include <string>
#include <vector>

namespace braid {

// Lists the first few names, and then says how many more there are.
std::string list_some(std::vector<std::string> names);
// A clause for a timeout's message.
std::string blame_late(const std::vector<std::string>& late);
// The same, from a flag for each rank that says whether the rank is waiting for another.
std::string blame_late(std::span<const std::atomic<bool>> is_waiting);

}  // namespace braid
