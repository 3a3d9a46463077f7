// Prints a plan, or the result of a search, as text for people or as JSON.
#pragma once

#include "training/plan/search.h"

namespace braid::plan {

void print_plan(const Plan& plan, const RunConfig& config, const Cluster& cluster, Console& console);
std::string plan_as_json(const Plan& plan, const RunConfig& config, const Cluster& cluster);

void print_candidates(const std::vector<Candidate>& candidates, const Cluster& cluster, Console& console);
std::string candidates_as_json(const std::vector<Candidate>& candidates);

}  // namespace braid::plan
