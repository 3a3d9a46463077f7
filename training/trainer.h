// A launch of a run: it takes the folder, starts the ranks, and writes the result.
#pragma once

#include <atomic>

#include "megatron_core/support/timeline.h"
#include "training/setup/run.h"
#include "training/setup/run_ranks.h"

namespace braid {

struct TrainOptions {
  Clock::time_point launched = Clock::now();  // trainer.max_time counts from here
  const std::atomic<bool>* stop = nullptr;    // once it is true, the run saves after its current step
  double longest_unsaved_s = 1800;            // unless the config gives an interval
  RankHooks hooks;
};

enum class Ending { Finished, Stopped };

// Trains from the run folder's newest checkpoint, or from the start, and fills the folder. A run that has
// finished already is left as it is.
Ending train(Run run, const TrainOptions& options, Console& console);

}  // namespace braid
