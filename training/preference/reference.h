// DPO's reference is the model that the run starts from. Its log-probabilities of all pairs that the run will
// use are computed before any other weights are loaded, so that no second model is ever held.
#pragma once

#include <functional>

#include "megatron_core/data/dataset.h"
#include "training/preference/kept_scores.h"

namespace braid {

class Console;
class Engine;
class RankGroups;
struct Run;

struct ReferenceOptions {
  Console* console = nullptr;
  // If set, the file that keeps the scores for later launches, and the fingerprint of the run's base.
  std::string kept_in;
  uint64_t base = 0;
  std::function<bool()> stops;  // asked after each batch; it must give every rank the same answer
};

// Pairs are known by their tokens, so that each is computed once, in however many epochs it comes.
class References {
 public:
  // Scores these training samples and the first `validation_samples`, with the run's initial weights, which
  // it loads into the engine. Every rank calls it. Does nothing under another objective. False if it was
  // stopped.
  static bool take(Engine& engine, const Run& run, Range training, int64_t validation_samples,
                   const RankGroups& groups, const ReferenceOptions& options = {});

  std::vector<PairReference> of(const Dataset& dataset, Range samples) const;

 private:
  ReferenceScores by_tokens_;
};

}  // namespace braid
