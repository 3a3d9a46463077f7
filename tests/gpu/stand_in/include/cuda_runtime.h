// Takes the place of the toolkit's header, so that a host compiler can build the kernels as they are.
#pragma once

#include "tests/gpu/stand_in/stand_in.h"

// NOLINTBEGIN(readability-identifier-naming): these are CUDA's names
#undef __shared__
#define __shared__ static thread_local
#ifndef __launch_bounds__
#define __launch_bounds__(...)
#endif

extern constinit thread_local uint3 threadIdx, blockIdx;

void __syncthreads();
float __shfl_xor_sync(unsigned lanes, float value, int distance);
unsigned __ballot_sync(unsigned lanes, bool vote);
inline void __stwb(uint4* memory, uint4 value) { *memory = value; }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }

template <class Body>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Body), const Body& body) {
  static_assert(sizeof(Body) <= 4096 && std::is_trivially_copyable_v<Body>,
                "a kernel's arguments are copied as bytes");
  if (braid::test::stand_in::behaviour().only_logs)
    braid::test::stand_in::call_log().grids.push_back(config->gridDim.x);
  braid::test::stand_in::enqueue(config->stream, [=, grid = config->gridDim, block = config->blockDim] {
    braid::test::stand_in::run_grid(grid, block, [&] { kernel(body); });
    return true;
  });
  return cudaSuccess;
}
// NOLINTEND(readability-identifier-naming)
