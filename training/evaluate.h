// Loss on held-out data.
#pragma once

#include "training/engine.h"
#include "training/inference/exact_match.h"

namespace braid {

struct Evaluation {
  double loss = 0;  // the mean over scored tokens
  int64_t samples = 0;
  int64_t scored_tokens = 0;
  std::optional<PairTotals> pairs;      // under DPO, whose `loss` is the mean over these
  std::optional<ExactMatches> matches;  // only for a saved model, and only if the config asks
};

// Each of the run's validation samples counts once, in any layout. Rank 0 shows progress on the console.
Evaluation evaluate(Engine& engine, const Run& run, const RankGroups& groups, Console& console);

// Evaluates the run's final model, or else its newest checkpoint, or else the model that the run starts from.
// A line on the console says which.
Evaluation evaluate_saved_model(Run run, Console& console);

}  // namespace braid
