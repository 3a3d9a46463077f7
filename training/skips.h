// Which steps make no update: those that trainer.skip_steps lists, and spikes of the gradient norm.
#pragma once

#include "training/engine/engine.h"

namespace braid {

// Every rank sees the same norms, and so comes to the same decisions.
class Skips {
 public:
  // `recent_norms` is the part of the run's progress that this keeps up to date.
  Skips(const SkipConfig& config, std::vector<double>& recent_norms)
      : config_(config), recent_norms_(recent_norms) {}

  UpdateGate gate_for(int64_t step) const;
  // Takes note of a step's result. Returns why the step has made no update, or nothing if it was not skipped.
  std::string record(const UpdateGate& gate, const StepResult& result);
  // Whether so many norms in a row were not finite that the fault cannot be the batches'.
  bool is_hopeless() const;

 private:
  const SkipConfig& config_;
  std::vector<double>& recent_norms_;
  int64_t not_finite_in_a_row_ = 0;
};

}  // namespace braid
