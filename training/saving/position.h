// Where in its data a run goes on from a checkpoint.
#pragma once

#include "training/checkpoint/manifest.h"
#include "training/setup/run.h"

namespace braid::checkpoint {

struct Position {
  RunData data;
  RunLength length;
  Progress progress;
  std::vector<std::string> notes;
};

// Begins a new stage if the config's is later than the checkpoint's.
Position position_after(const Manifest& saved, const Run& run);

// For scoring a saved run: where its last stage has read a source in parts, takes the share that each part
// held out as the validation data. The share of the whole source would have tokens that the run trained on.
void hold_out_as_trained(Run& run);

}  // namespace braid::checkpoint
