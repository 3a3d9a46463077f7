// Adds to a rank's failure what only the training loop knows: when it came, and which settings would help.
#pragma once

#include "training/config/run_config.h"

namespace braid {

// Call this while handling an exception; it throws that exception again, with the added context. `step` is 0
// while the model is being set up.
[[noreturn]] void explain_failure(const RunConfig& config, int64_t step);

}  // namespace braid
