// A quick stand-in for a dry run, by which a search ranks many thousands of layouts. Each unit of the model
// is measured once, in a dry run without a pipeline. A layout's plan is then put together from those units.
#pragma once

#include "training/engine/dry_run.h"

namespace braid::plan {

class Sketcher {
 public:
  // The costs of the plan are close to a dry run's. Its peaks are no higher than a dry run's, since they
  // leave out what a pass needs only for a moment. The plan has no reductions.
  Plan sketch(const RunConfig& config);

 private:
  const std::vector<UnitPlan>& units_for(const RunConfig& config, RecomputeMode mode);

  // By the tensor, expert tensor and context sizes, whether there are expert ranks, and the recompute.
  std::map<std::tuple<int, int, int, bool, RecomputeMode>, std::vector<UnitPlan>> measured_;
};

}  // namespace braid::plan
