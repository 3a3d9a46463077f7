// The backend for CPUs: oneDNN for matrix products, Highway for vector code, OpenMP across a rank's cores.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "megatron_core/backend/backend.h"

namespace braid {

struct CpuOptions {
  int threads = 1;
  std::string instruction_set;  // one of cpu_instruction_sets(); empty for the best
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

}  // namespace braid
