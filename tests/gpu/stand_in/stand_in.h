// A stand-in for a GPU and NVIDIA's libraries, written from their documentation. It aborts at a call that
// breaks their rules, and runs queued work as late as streams and events allow.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>

namespace braid::test::stand_in {

enum class WarpOrder { Forward, Backward, Scattered };

// For tests to set, between runs.
struct Behaviour {
  WarpOrder order = WarpOrder::Backward;
  bool skips_barriers = false;
  bool computation_skips_waits = false;
  bool traffic_skips_waits = false;
};
Behaviour& behaviour();
// How often the host has found a stream finished, on this thread.
int64_t host_synchronizations();

void demand(bool condition, const char* rule);
void demand_device_memory(const void* address, size_t bytes, const char* rule);

// `work` returns false if it is waiting for another rank, and is then called again.
void enqueue(cudaStream_t stream, std::function<bool()> work);
// Runs a kernel's body on a fiber for each thread.
void run_grid(dim3 grid, dim3 block, const std::function<void()>& body);

}  // namespace braid::test::stand_in
