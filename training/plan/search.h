// Ranks the layouts that fit a cluster. Memory comes from dry runs; times are estimates.
#pragma once

#include "training/plan/step_time.h"

namespace braid::plan {

struct Candidate {
  RunConfig config;
  int64_t peak_bytes = 0;
  double step_seconds = 0;

  std::vector<std::string> overrides() const;
};

// The ten fastest layouts, fastest first, each with its best micro-batch and recompute. Every
// candidate has the config's global batch size.
std::vector<Candidate> search(const RunConfig& config, const Cluster& cluster, Console& console);

}  // namespace braid::plan
