// Reading back what an earlier launch left in metrics.jsonl. A killed one may not have finished its last
// line.
#pragma once

#include <cstdint>
#include <string>

namespace braid {

// 0 if there is none.
std::int64_t last_reported_step(const std::string& path);
void drop_steps_after(const std::string& path, std::int64_t step);

}  // namespace braid
