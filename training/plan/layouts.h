// The layouts that a search chooses among.
#pragma once

#include "training/plan/step_time.h"

namespace braid::plan {

// Every layout of the cluster that the model accepts, with tensor groups inside a node.
std::vector<Layout> layouts_for(const RunConfig& config, const Cluster& cluster);

}  // namespace braid::plan
