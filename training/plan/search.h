// Ranks the layouts that fit a cluster. Memory comes from dry runs; times are estimates.
#pragma once

#include "training/engine/dry_run.h"

namespace braid::plan {

struct Cluster {
  int64_t devices = 0;
  int64_t devices_per_node = 8;
  double memory_gb = 72;     // for tensors: CUDA, NCCL and the pool's gaps take the rest of 80
  double tflops = 400;       // the rate that a device really sustains
  double link_gb_s = 300;    // what a device can send within its node
  double network_gb_s = 40;  // what a device can send to other nodes

  int64_t memory_bytes() const { return memory_gb < 1e9 ? static_cast<int64_t>(memory_gb * 1e9) : INT64_MAX; }
};

struct Candidate {
  RunConfig config;
  int64_t peak_bytes = 0;
  double step_seconds = 0;

  std::vector<std::string> overrides() const;
};

// The estimate assumes that GEMMs and attention run at the cluster's rate, and that other operations take no
// time. A rank waits for tensor, context and expert traffic. Data-parallel traffic overlaps the pass that
// starts it, or, at the start and end of a step, one micro-batch.
double estimate_step_seconds(const Plan& plan, const Layout& layout, const Cluster& cluster);

// The ten fastest layouts, fastest first. Every candidate has the config's global batch size.
std::vector<Candidate> search(const RunConfig& config, const Cluster& cluster, Console& console);

}  // namespace braid::plan
