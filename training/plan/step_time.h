// The estimate of a step's time on a cluster that a few figures describe.
#pragma once

#include "training/engine/dry_run.h"

namespace braid::plan {

// The defaults are for H100s with NVLink, and a 400 Gb/s port each.
struct Cluster {
  int64_t devices = 0;
  int64_t devices_per_node = 8;
  double memory_gb = 72;     // for tensors: CUDA, NCCL and the pool's gaps take the rest of 80
  double tflops = 560;       // inside a GEMM; a whole step's rate is lower
  double link_gb_s = 370;    // what a device can send within its node
  double network_gb_s = 48;  // what a device can send to other nodes

  int64_t memory_bytes() const { return memory_gb < 1e9 ? static_cast<int64_t>(memory_gb * 1e9) : INT64_MAX; }
};

// A rank waits for tensor, context, expert and pipeline traffic. Data-parallel traffic overlaps the pass that
// starts it, or, at the start and end of a step, one micro-batch.
double estimate_step_seconds(const Plan& plan, const Layout& layout, const Cluster& cluster);
// No more than the estimate, and much quicker to find, since it plays no schedule.
double least_step_seconds(const Plan& plan, const Layout& layout, const Cluster& cluster);

}  // namespace braid::plan
