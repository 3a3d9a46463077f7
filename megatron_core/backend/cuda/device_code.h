// What the kernels are written with: tensors as packs of eight floats, three shapes of launch, and
// reductions. A kernel is a lambda. No kernel uses atomics, so each gives the same bits every time.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cmath>

#include "megatron_core/backend/cuda/kernels.h"

#define BRAID_DEVICE __device__ __forceinline__

namespace braid::cuda {

inline constexpr int kBlock = 256;
inline constexpr int kWarp = 32;
inline constexpr int kPack = 8;  // one 16-byte access in 16 bits, and two in fp32
inline constexpr unsigned kAllLanes = 0xffffffff;

// Loops over a pack have a constant length, and are unrolled, so that the pack stays in registers.
struct Pack {
  float at[kPack];
};

// A pack of exact sums.
struct Sums {
  double at[kPack];
};

template <class Function, class... Packs>
BRAID_DEVICE Sums each_sum(Function function, const Packs&... packs) {
  Sums result;
#pragma unroll
  for (int i = 0; i < kPack; ++i) result.at[i] = function(packs.at[i]...);
  return result;
}

template <class Function, class... Packs>
BRAID_DEVICE Pack each(Function function, const Packs&... packs) {
  Pack result;
#pragma unroll
  for (int i = 0; i < kPack; ++i) result.at[i] = function(packs.at[i]...);
  return result;
}

// Up to a pack of neighbouring elements in a row.
struct Place {
  int64_t row, column;
  int count;

  BRAID_DEVICE Place in_row(int64_t other) const { return {other, column, count}; }
  BRAID_DEVICE Place shifted(int64_t columns) const { return {row, column + columns, count}; }
};

BRAID_DEVICE Place place_in(int64_t row, int64_t column, int64_t columns, int most = kPack) {
  return {row, column, static_cast<int>(columns - column < most ? columns - column : most)};
}

// Combines the first `count` values with `so_far`.
template <class Combine>
BRAID_DEVICE float fold(Combine combine, float so_far, const Pack& pack, int count) {
#pragma unroll
  for (int i = 0; i < kPack; ++i) so_far = i < count ? combine(so_far, pack.at[i]) : so_far;
  return so_far;
}

struct Plus {
  BRAID_DEVICE float operator()(float a, float b) const { return a + b; }
};
struct Times {
  BRAID_DEVICE float operator()(float a, float b) const { return a * b; }
};
struct Most {
  BRAID_DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
};

// A score of attention under a soft cap, of which 0 is none.
BRAID_DEVICE float capped_score(float score, float cap, bool is_hidden) {
  if (is_hidden) return -INFINITY;
  return cap > 0 ? cap * tanhf(score / cap) : score;
}

// A tensor as a kernel sees it. The element type is a run-time branch that all threads take alike, which
// costs less than the memory access does.
class View {
 public:
  // A tensor with one row is broadcast to every row.
  explicit View(const Tensor& tensor)
      : data_(reinterpret_cast<char*>(tensor.address())),
        stride_(tensor.rows() == 1 ? 0 : tensor.stride()),
        dtype_(tensor.dtype()) {}

  BRAID_DEVICE explicit operator bool() const { return data_ != nullptr; }
  // One element, without conversion: for fp32 and int32 tensors.
  template <class T>
  BRAID_DEVICE T& at(int64_t row, int64_t column = 0) const {
    return reinterpret_cast<T*>(data_)[row * stride_ + column];
  }

  // Loads a place's elements as floats. The rest of the pack is zero.
  BRAID_DEVICE Pack load(Place place) const {
    Pack pack;
    if (is_narrow()) {
      Run<uint16_t> run = Run<uint16_t>::from(&at<uint16_t>(place.row, place.column), place.count);
#pragma unroll
      for (int i = 0; i < kPack; ++i) pack.at[i] = widened(run.at[i]);
    } else {
      Run<float> run = Run<float>::from(&at<float>(place.row, place.column), place.count);
#pragma unroll
      for (int i = 0; i < kPack; ++i) pack.at[i] = run.at[i];
    }
    return pack;
  }

  BRAID_DEVICE void store(Place place, const Pack& pack) const {
    if (is_narrow()) {
      Run<uint16_t> run;
#pragma unroll
      for (int i = 0; i < kPack; ++i) run.at[i] = rounded(pack.at[i]);
      run.to(&at<uint16_t>(place.row, place.column), place.count);
    } else {
      Run<float> run;
#pragma unroll
      for (int i = 0; i < kPack; ++i) run.at[i] = pack.at[i];
      run.to(&at<float>(place.row, place.column), place.count);
    }
  }

  // `load_sums` and `store_sums` are for fp64 tensors, which `load` and `store` do not take.
  BRAID_DEVICE Sums load_sums(Place place) const {
    return each_sum([](double sum) { return sum; },
                    Run<double>::from(&at<double>(place.row, place.column), place.count));
  }
  BRAID_DEVICE void store_sums(Place place, const Sums& sums) const {
    Run<double> run;
#pragma unroll
    for (int i = 0; i < kPack; ++i) run.at[i] = sums.at[i];
    run.to(&at<double>(place.row, place.column), place.count);
  }
  BRAID_DEVICE bool holds_sums() const { return dtype_ == DType::Float64; }
  // Like `load`, but exact sums are taken too, and rounded.
  BRAID_DEVICE Pack load_rounded(Place place) const {
    return holds_sums() ? each([](double sum) { return static_cast<float>(sum); }, load_sums(place))
                        : load(place);
  }

 private:
  // A pack's elements in their stored type. A whole, aligned Run moves in 16-byte accesses.
  template <class T>
  struct alignas(16) Run {
    T at[kPack];

    BRAID_DEVICE static bool is_whole(const T* memory, int count) {
      return count == kPack && reinterpret_cast<uintptr_t>(memory) % 16 == 0;
    }
    BRAID_DEVICE static Run from(const T* memory, int count) {
      if (is_whole(memory, count)) return *reinterpret_cast<const Run*>(memory);
      Run run;
#pragma unroll
      for (int i = 0; i < kPack; ++i) run.at[i] = i < count ? memory[i] : T{};
      return run;
    }
    BRAID_DEVICE void to(T* memory, int count) const {
      if (is_whole(memory, count)) {
        // For a plain assignment, nvcc splits the store into 2-byte ones in some kernels.
#pragma unroll
        for (size_t i = 0; i < sizeof(Run) / sizeof(uint4); ++i)
          __stwb(reinterpret_cast<uint4*>(memory) + i, reinterpret_cast<const uint4*>(this)[i]);
        return;
      }
#pragma unroll
      for (int i = 0; i < kPack; ++i) {
        if (i < count) memory[i] = at[i];
      }
    }
  };

  BRAID_DEVICE bool is_narrow() const { return dtype_ == DType::BFloat16 || dtype_ == DType::Float16; }
  BRAID_DEVICE float widened(uint16_t bits) const {
    return dtype_ == DType::BFloat16 ? __bfloat162float(__nv_bfloat16(__nv_bfloat16_raw{bits}))
                                     : __half2float(__half(__half_raw{bits}));
  }
  BRAID_DEVICE uint16_t rounded(float value) const {
    return dtype_ == DType::BFloat16 ? __nv_bfloat16_raw(__float2bfloat16_rn(value)).x
                                     : __half_raw(__float2half_rn(value)).x;
  }

  char* data_;
  int64_t stride_;
  DType dtype_;
};

BRAID_DEVICE int lane() { return static_cast<int>(threadIdx.x) % kWarp; }
BRAID_DEVICE int64_t global_thread() { return int64_t{blockIdx.x} * kBlock + threadIdx.x; }

// Reduces `value` over a warp. Every lane gets the result.
template <class Combine>
BRAID_DEVICE float over_warp(Combine combine, float value) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  return value;
}

// Reduces `value` over a block. Every thread gets the result. The second barrier keeps the next reduction
// from overwriting `of_warps` too soon.
template <class Combine>
BRAID_DEVICE float over_block(Combine combine, float value) {
  __shared__ float of_warps[kBlock / kWarp];
  value = over_warp(combine, value);
  if (lane() == 0) of_warps[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = of_warps[0];
#pragma unroll
  for (int warp = 1; warp < kBlock / kWarp; ++warp) value = combine(value, of_warps[warp]);
  __syncthreads();
  return value;
}

// Reduces `value` over a team of `Threads`, which is a warp or a block.
template <int Threads, class Combine>
BRAID_DEVICE float over_team(Combine combine, float value) {
  if constexpr (Threads == kWarp) {
    return over_warp(combine, value);
  } else {
    return over_block(combine, value);
  }
}

// Calls `visit` with this thread's places in a row, which `threads` neighbouring threads share.
template <class Visit>
BRAID_DEVICE void walk(int threads, int64_t row, int64_t columns, Visit visit) {
  for (int64_t column = int64_t{threadIdx.x} % threads * kPack; column < columns;
       column += int64_t{threads} * kPack)
    visit(place_in(row, column, columns));
}

// How many of a kernel's blocks must fit on a multiprocessor. With 0 the compiler chooses, and may spill
// registers to fit more.
template <class Body>
inline constexpr int kLeastBlocks = 0;

template <class Body>
__global__ void __launch_bounds__(kBlock, kLeastBlocks<Body>) kernel(Body body) {
  body();
}

template <class Body>
void launch(Queue& queue, int64_t threads, Body body) {
  if (threads == 0) return;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(ceil_div(threads, kBlock)));
  config.blockDim = dim3(kBlock);
  config.stream = queue.stream();
  check(cudaLaunchKernelEx(&config, kernel<Body>, body), "a kernel's launch");
}

// Runs one thread for each place of a matrix. A place has at most `most` elements.
template <class Body>
struct PlaceKernel {
  int64_t rows, columns, places_in_row;
  int most;
  Body body;

  BRAID_DEVICE void operator()() const {
    const int64_t row = rows == 1 ? 0 : global_thread() / places_in_row;
    const int64_t column = (global_thread() - row * places_in_row) * most;
    if (row < rows && column < columns) body(place_in(row, column, columns, most));
  }
};

template <class Body>
void for_places(Queue& queue, int64_t rows, int64_t columns, Body body, int most = kPack) {
  const int64_t places_in_row = ceil_div(columns, most);
  launch(queue, rows * places_in_row, PlaceKernel<Body>{rows, columns, places_in_row, most, body});
}

// Runs one warp or one block for each of `count` items.
template <class Body>
struct TeamKernel {
  int64_t count;
  int threads;
  Body body;

  BRAID_DEVICE void operator()() const {
    if (const int64_t item = global_thread() / threads; item < count) body(item);
  }
};

template <class Body>
void for_warps(Queue& queue, int64_t count, Body body) {
  launch(queue, count * kWarp, TeamKernel<Body>{count, kWarp, body});
}

template <class Body>
void for_blocks(Queue& queue, int64_t count, Body body) {
  launch(queue, count * kBlock, TeamKernel<Body>{count, kBlock, body});
}

}  // namespace braid::cuda
