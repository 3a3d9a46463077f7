// DPO's reference is the model that the run starts from. Its log-probabilities of all pairs that the run will
// use are computed before any other weights are loaded, so that no second model is ever held.
#pragma once

#include <unordered_map>

#include "megatron_core/data/dataset.h"
#include "training/preference/dpo.h"

namespace braid {

class Console;
class Engine;
class RankGroups;
struct Run;

// Pairs are known by their tokens, so that each is computed once, in however many epochs it comes.
class References {
 public:
  // Loads the run's initial weights into the engine, and computes these training samples and the first
  // `validation_samples`. Every rank calls it. Does nothing under another objective.
  static void take(Engine& engine, const Run& run, Range training, int64_t validation_samples,
                   const RankGroups& groups, Console* console = nullptr);

  std::vector<PairReference> of(const Dataset& dataset, Range samples) const;

 private:
  std::unordered_map<uint64_t, PairReference> by_tokens_;
};

}  // namespace braid
