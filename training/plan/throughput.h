// What a step's estimated time means for the whole run.
#pragma once

#include "megatron_core/io/json_fwd.h"
#include "training/plan/search.h"

namespace braid::plan {

struct Throughput {
  Throughput(const RunConfig& config, double seconds);

  // The fields of a plan's JSON.
  Json as_json() const;
  // "the run's 1T tokens", or "each billion tokens" if the run's length depends on its data.
  std::string describe_run() const;

  double step_seconds = 0, tokens_per_second = 0, device_hours = 0;
  std::optional<double> run_tokens;  // if absent, the hours are for a billion tokens
};

// The rates and the batch that an estimate rests on.
std::string describe_assumptions(const RunConfig& config, const Cluster& cluster);

}  // namespace braid::plan
