// The training loop.
#pragma once

#include "training/run.h"

namespace braid {

// Trains to the end of the budget, and fills the run folder. A run that has finished already is left as it
// is.
void train(const Run& run, Console& console);

}  // namespace braid
