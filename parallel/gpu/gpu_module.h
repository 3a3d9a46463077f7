// The interface for all that braid asks of GPUs. The implementation lives in a library that is loaded on
// demand, so one build runs with or without GPUs.
#pragma once

#include <functional>

#include "megatron_core/backend/attention_load.h"
#include "megatron_core/backend/backend.h"
#include "megatron_core/backend/delta_load.h"
#include "megatron_core/backend/product_trial.h"
#include "parallel/comm/communicator.h"

namespace braid {

struct GpuInfo {
  std::string name;
  std::string identity;  // differs between any two GPUs, on any hosts
  int64_t bytes = 0;
  int capability_major = 0;
};

// How a rank that times out finds who is late, as in JobLink. Without a job, it blames nobody.
struct Lateness {
  std::function<void(bool waits)> set_waiting = [](bool /*waits*/) {};
  std::function<std::string()> blame = [] { return ""; };
};

struct GpuPeers {
  int rank = 0;
  int size = 1;
  double timeout_s = 600;
  // Runs its argument on rank 0, and gives every rank the result.
  std::function<std::string(const std::function<std::string()>&)> lead;
  bool always_starts_nccl = false;  // also for a lone rank, which otherwise needs neither NCCL nor a network
  Lateness lateness;
};

class GpuModule : Pinned {
 public:
  virtual ~GpuModule() = default;

  // Lists at least one GPU. Throws, with the reason, if there is no GPU or braid cannot use one of them.
  virtual std::vector<GpuInfo> gpus() const = 0;
  virtual std::string library_versions() const = 0;

  // Call `make_backend` on the thread that will use the backend.
  virtual std::unique_ptr<Backend> make_backend(int gpu) const = 0;
  // Each rank must have a GPU of its own. The transport must not outlive `backend`, which must come from
  // this module's `make_backend`.
  virtual std::unique_ptr<Transport> make_transport(Backend& backend, const GpuPeers& peers) const = 0;
  // Sets the backend up for exact mode, and runs the trial. Returns what the trial found wrong, or nothing.
  virtual std::string make_invariant(Backend& backend, const ProductTrial& trial) const = 0;
  // Builds the backend's plans for that load. Returns words that complete "attention is ...".
  virtual std::string prepare_attention(Backend& backend, const AttentionLoad& load) const = 0;
  // Why fused attention fails a trial with common heads, on batches of that kind; empty if it passes.
  virtual std::string try_fused_attention(Backend& backend, bool is_ragged) const = 0;
  // Runs the trial of grouped products in that type. Returns words that complete "the experts' products are
  // ...".
  virtual std::string prepare_experts(Backend& backend, DType dtype) const = 0;
  // Why delta nets with that load take the plain kernel, and not batched products; empty if they do not.
  virtual std::string try_batched_delta(Backend& backend, const DeltaLoad& load, bool generates) const = 0;

  // Like `prepare_attention`, for generating. A pass has at most these sequences and tokens, and the load's
  // `longest` is that of a whole sequence.
  virtual std::string prepare_paged_attention(Backend& backend, const AttentionLoad& load, int64_t sequences,
                                              int64_t tokens) const = 0;
  // Tries whether a row of a product has the same bits among any number of rows, as Backend::keep_rows_apart
  // asks. Returns what the trial found wrong, or nothing.
  virtual std::string try_rows_apart(Backend& backend, const ProductTrial& trial) const = 0;
};

struct GpuSearch {
  const GpuModule* module = nullptr;  // the module lasts as long as the process
  std::string why_not;
};

// Call this if the process may have NCCL peers, before CUDA starts: so before `find_gpus`, and before MPI,
// which may start CUDA itself. It makes CUDA's start slower.
void set_environment_for_gpu_traffic();

// Loads the file that BRAID_CUDA_MODULE names, or else libbraid_cuda.so from the program's ../lib/braid or
// from beside the program.
GpuSearch find_gpus();

}  // namespace braid

// The library's entry point.
extern "C" const braid::GpuModule* braid_gpu_module();
