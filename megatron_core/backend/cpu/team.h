// A rank's OpenMP threads, each with scratch memory of its own, and their view of tensors as rows of floats.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <vector>

#include "megatron_core/backend/cpu/vector_kernels.h"

namespace braid::cpu {

// Grow-only memory for the inside of one operation, aligned to a cache line.
class Scratch {
 public:
  // Earlier contents are lost.
  float* reserve(int64_t floats);

 private:
  std::vector<float> memory_;
};

// One thread's tools during a loop. Kernels are written for fp32; a 16-bit run passes through a buffer in L1.
class Worker {
 public:
  using Scratches = std::array<Scratch, 6>;

  Worker(const VectorKernels& vector_kernels, int thread, float* buffers, int64_t buffer_size,
         Scratches& scratches)
      : kernels(vector_kernels),
        index(thread),
        buffers_(buffers),
        buffer_size_(buffer_size),
        scratches_(scratches) {}

  float* buffer(int number) const { return buffers_ + number * buffer_size_; }
  // Scratch memory whose size is not known before the loop.
  float* scratch(int number, int64_t floats) const { return scratches_[number].reserve(floats); }

  // A row as floats: the tensor's own memory, or a copy in `spare`.
  const float* load(const Tensor& tensor, int64_t row, float* spare) const;
  // Where to compute a row that is then passed to `store`: the tensor's own memory, or `spare`.
  static float* target(const Tensor& tensor, int64_t row, float* spare);
  void store(const float* values, const Tensor& tensor, int64_t row) const;

  // These two copy a block of a tensor to or from densely packed floats.
  void load_block(const Tensor& tensor, Range rows, Range columns, float* packed) const;
  void store_block(const float* packed, const Tensor& tensor, Range rows, Range columns) const;

  const VectorKernels& kernels;
  const int index;

 private:
  float* buffers_;
  int64_t buffer_size_;
  Scratches& scratches_;
};

struct Loop {
  int64_t count = 0;
  int64_t cost = 0;  // elements that an iteration touches: a small loop stays on one thread
  int buffers = 0;
  int64_t buffer_size = 0;  // floats
};

// A loop over the rows of a tensor, with buffers that each hold one row.
inline Loop rows_of(const Tensor& tensor, int buffers) {
  return {
      .count = tensor.rows(), .cost = tensor.columns(), .buffers = buffers, .buffer_size = tensor.columns()};
}

// Adds up `partial_sum` over short parts of a run, in double. One long fp32 sum drops its small
// terms and comes out low, which in a softmax over a real vocabulary is enough to spoil the fourth
// digit of every gradient.
template <class PartialSum>
float accurate_sum(Range run, PartialSum partial_sum) {
  constexpr int64_t kTermsInFloat = 128;
  double sum = 0;
  for (int64_t first = run.begin; first < run.end; first += kTermsInFloat)
    sum += partial_sum(block_at(first, kTermsInFloat, run.end));
  return static_cast<float>(sum);
}

// out = a + b, on runs of exact sums. `out` may be either input.
inline void add_sums(const double* a, const double* b, double* out, int64_t n) {
  std::transform(a, a + n, b, out, std::plus());
}

class Team {
 public:
  Team(const VectorKernels& kernels, int threads)
      : kernels_(kernels), threads_(threads), scratches_(threads) {}

  const VectorKernels& kernels() const { return kernels_; }
  int threads() const { return threads_; }

  // Gives each thread one consecutive part of the loop, the same part each time.
  void split(const Loop& loop, const std::function<void(const Worker&, Range)>& body);
  // Hands out iterations as threads fall idle, for independent iterations of unequal cost.
  void share(const Loop& loop, const std::function<void(const Worker&, int64_t)>& body);

  template <class Body>
  void for_each(const Loop& loop, Body body) {
    split(loop, [&](const Worker& worker, Range part) {
      for (int64_t i = part.begin; i < part.end; ++i) body(worker, i);
    });
  }

  // Zeroed room for `count` partial sums, which outlasts the next loop.
  template <class Sum>
  Sum* partial_sums(int64_t count) {
    void* room = partial_sums_.reserve(count * static_cast<int64_t>(sizeof(Sum)) / 4);
    return static_cast<Sum*>(std::memset(room, 0, count * sizeof(Sum)));
  }

 private:
  const VectorKernels& kernels_;
  int threads_;
  Scratch buffers_;
  Scratch partial_sums_;
  std::vector<Worker::Scratches> scratches_;
};

}  // namespace braid::cpu
