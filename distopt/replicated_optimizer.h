// Every data rank keeps all masters and moments, and makes the same update. So no weight has to be gathered.
#pragma once

#include "distopt/optimizer.h"

namespace braid {

class ReplicatedOptimizer final : public Optimizer {
 public:
  explicit ReplicatedOptimizer(const OptimizerSetup& setup) : Optimizer(setup) {}

 private:
  void weights_changed() override {}
  void start_gathering() override {}
};

}  // namespace braid
