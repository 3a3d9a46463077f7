// The backend for CPUs: oneDNN and braid's own kernel for matrix products, Highway for vector code, and
// OpenMP across a rank's cores.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "megatron_core/backend/backend.h"

namespace braid {

// Whether oneDNN (`Library`) or braid's own kernel runs a matrix product that both support. Exact mode
// needs `Own`, since oneDNN's order of summation depends on the shape and on the threads.
enum class GemmChoice { Faster, Library, Own };

struct CpuOptions {
  int threads = 1;
  std::string instruction_set;  // one of cpu_instruction_sets(); empty for the best
  GemmChoice gemm = GemmChoice::Faster;
};

// Call this function on the thread that will use the backend: it sets that thread's OpenMP thread
// count, which oneDNN reads. The CPU backend finishes each operation before returning, and its
// tensors are host memory.
std::unique_ptr<Backend> make_cpu_backend(const CpuOptions& options = {});

// The instruction sets that this machine has kernels for, best first.
std::vector<std::string> cpu_instruction_sets();
// Whether bf16 is faster than fp32 on this processor. bf16 works on every processor.
bool cpu_has_bf16();
// The cores that this process may use, or fewer if OMP_NUM_THREADS says so.
int cpu_cores();
// If the ranks' threads add up to exactly all cores, pins the calling thread, and the threads that it starts,
// to this rank's cores. Memory that those threads touch first then lies near their cores.
void keep_to_own_cores(int rank, int ranks, int threads);

}  // namespace braid
