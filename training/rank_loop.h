// One rank's training loop: steps, validations and saves.
#pragma once

#include "training/checkpoint/directory.h"
#include "training/report/reporter.h"
#include "training/saving/final_model.h"
#include "training/trainer.h"

namespace braid {

// What the ranks of one process share. Only the leading process has the folder's lock and a reporter, and
// rank 0 alone sets `result`.
struct TrainState {
  const Run& run;
  const TrainOptions& options;
  Console& console;
  RunPaths& paths;
  checkpoint::CheckpointDirectory checkpoints;
  checkpoint::Fingerprints fingerprints;
  std::vector<Benchmark> benchmarks;
  checkpoint::CheckpointPointer resumed;
  checkpoint::Progress start{.tokens = 0};
  std::unique_ptr<Reporter> reporter;
  checkpoint::Progress reached;
  std::unique_ptr<FinalModel> result;
  std::shared_ptr<const WeightSource> spilled;  // for a result that is written together, without checkpoints
};

bool is_over(const Run& run, const checkpoint::Progress& progress);

// Trains one rank from `state.resumed`, or from the start, until the run is over or is told to stop.
void train_rank(TrainState& state, const RankContext& context);

}  // namespace braid
