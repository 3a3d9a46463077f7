// The backend for CPUs: oneDNN and its own kernel for matrix products, Highway for vector code, OpenMP across
// a rank's cores.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "megatron_core/backend/backend.h"

namespace braid {

// Which of the two does a product that either can.
enum class GemmChoice { Faster, Library, Own };

struct CpuOptions {
  int threads = 1;
  std::string instruction_set;  // one of cpu_instruction_sets(); empty for the best
  GemmChoice gemm = GemmChoice::Faster;
};

// Call it on the thread that will use the backend: it sets that thread's OpenMP count, which oneDNN reads.
// This backend has finished an operation when the call returns, and its tensors are host memory.
std::unique_ptr<Backend> make_cpu_backend(const CpuOptions& options = {});

// The instruction sets that this machine has kernels for, best first.
std::vector<std::string> cpu_instruction_sets();
// Whether bf16 is faster than fp32 here. It works everywhere.
bool cpu_has_bf16();
// The cores that this process may use, or fewer if OMP_NUM_THREADS says so.
int cpu_cores();
// If the ranks' threads take exactly all cores, keeps this thread and those that it starts to the rank's own.
// Memory that they touch first then lies near them.
void keep_to_own_cores(int rank, int ranks, int threads);

}  // namespace braid
