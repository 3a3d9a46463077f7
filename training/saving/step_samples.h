// Which samples a step of a run has taken, or will take.
#pragma once

#include "training/setup/run.h"

namespace braid::checkpoint {

struct StepSamples {
  RunData data;  // as the step's data stage reads it
  Range samples;
};

// The run folder's checkpoints and metrics say where the run's stages began, and how large its batches were.
// Refuses a step of another data stage than the config's, and one past the run's end. `run` needs only its
// config, its data and its length.
StepSamples samples_of_step(const Run& run, int64_t step, Console& console);

}  // namespace braid::checkpoint
