// Reading back what an earlier launch left in metrics.jsonl. A launch that was killed may have left its last
// line unfinished.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace braid {

// The last step that the file reports, or 0 if it reports none.
std::int64_t last_reported_step(const std::string& path);
void drop_steps_after(const std::string& path, std::int64_t step);
// How many samples the run had read after this step, if the file says so.
std::optional<std::int64_t> samples_after_step(const std::string& path, std::int64_t step);

// The validation loss before the first step, if the run measured one.
std::optional<double> starting_val_loss(const std::string& path);

}  // namespace braid
