// A stand-in for a GPU and NVIDIA's libraries, written from their documentation. It aborts at a call that
// breaks their rules, and runs queued work as late as streams and events allow.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <vector>

namespace braid::test::stand_in {

enum class WarpOrder { Forward, Backward, Scattered };
// What fused attention gets wrong.
enum class AttentionFault { None, EmptySegments, Cap, DropoutMask, UnmaskedTiles };

// For tests to set, between runs.
struct Behaviour {
  WarpOrder order = WarpOrder::Backward;
  bool skips_barriers = false;
  bool computation_skips_waits = false;
  bool traffic_skips_waits = false;
  bool refuses_ragged_attention = false;  // as cuDNN does on an A100
  float key_gradient_factor = 1;          // anything else makes fused attention wrong
  float paged_output_factor = 1;          // and paged attention
  float grouped_factor = 1;               // and CUTLASS's products
  float lone_row_factor = 1;              // and those of its products that have one row
  float batched_product_factor = 1;       // scales each product in a batch of three or more
  // Scales a batch of products whose first operands are parts of the same rows, as exact mode's leaves are.
  float shared_rows_factor = 1;
  AttentionFault attention_fault = AttentionFault::None;
  // The plans for paged attention with up to this many queries split the keys, by the size of their batch.
  int64_t most_queries_that_split = 0;
  bool rotates_sums = false;  // NCCL starts the sum of each part of the elements at another rank
  bool only_logs = false;     // nothing runs and no address is checked, so a full-size step is quick
};
Behaviour& behaviour();
// How often the host has found a stream finished, on this thread.
int64_t host_synchronizations();

struct Product {
  double flops = 0;
  double bytes = 0;
  bool is_aligned = false;  // every address, stride and row length is a multiple of 16 bytes
};

struct Log {
  int64_t launches = 0;          // of kernels, library calls and copies
  int64_t nccl_connections = 0;  // each holds the host until the peers have come
  int64_t grouped_products = 0;  // by CUTLASS
  int64_t scratch_bytes = 0;     // asked of cudaMallocAsync
  // Only with `only_logs`: each product, and the blocks of each of braid's own kernels.
  std::vector<Product> products;
  std::vector<int64_t> grids;
};
// Of this thread.
Log& call_log();

struct AttentionCounts {
  int64_t plans = 0;
  int64_t dense_calls = 0;
  int64_t ragged_calls = 0;
  int64_t paged_calls = 0;

  bool operator==(const AttentionCounts&) const = default;
};
// Of fused attention, on this thread.
AttentionCounts& attention_counts();

// If STAND_IN_WAITS_FOR_IDLE is set, waits for all of this thread's streams, as CUDA may when it allocates
// memory or loads code.
void await_idle_gpu();

void demand(bool condition, const char* rule);
void demand_device_memory(const void* address, size_t bytes, const char* rule);

// `work` returns false if it is waiting for another rank, and is then called again.
void enqueue(cudaStream_t stream, std::function<bool()> work);
// Runs a kernel's body on a fiber for each thread.
void run_grid(dim3 grid, dim3 block, const std::function<void()>& body);

}  // namespace braid::test::stand_in
