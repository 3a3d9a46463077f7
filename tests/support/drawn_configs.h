// Random models, methods, batches and layouts, for property tests.
#pragma once

#include <string>
#include <vector>

namespace braid::test {

// Overrides for `tiny_run`. Call from within a RapidCheck property. A config for the GPU has expert ranks, 8
// ranks in all, and a small batch.
std::vector<std::string> draw_config(bool exact, bool for_gpu = false);

}  // namespace braid::test
