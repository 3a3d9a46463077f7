// The top level of `braid train`: takes the run folder, starts the ranks, and writes the result.
#pragma once

#include <atomic>

#include "megatron_core/support/timeline.h"
#include "training/engine/run_ranks.h"
#include "training/setup/run.h"

namespace braid {

struct TrainOptions {
  Clock::time_point launched = Clock::now();  // trainer.max_time counts from here
  // Once `*stop` is true, the run saves and stops after its current step.
  const std::atomic<bool>* stop = nullptr;
  double longest_unsaved_s = 1800;  // seconds between saves at most, unless the config gives an interval
  RankHooks hooks;
};

enum class Ending { Finished, Stopped };

// Trains from the run folder's newest checkpoint, or from the start, and fills the folder. A run that has
// finished already is left as it is.
Ending train(Run run, const TrainOptions& options, Console& console);

}  // namespace braid
