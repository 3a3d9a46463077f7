// The replicated optimizer. Every data rank keeps all masters and moments, and makes the same update.
#pragma once

#include "distopt/optimizer.h"

namespace braid {

// Optimizer does all the work that the two optimizers share. A subclass only decides how updated weights
// reach the other data ranks. Here each rank has updated every weight itself, so no weight goes stale or has
// to be gathered, and both methods are empty.
class ReplicatedOptimizer final : public Optimizer {
 public:
  explicit ReplicatedOptimizer(const OptimizerSetup& setup) : Optimizer(setup) {}

 private:
  void weights_changed() override {}
  void start_gathering() override {}
};

}  // namespace braid
