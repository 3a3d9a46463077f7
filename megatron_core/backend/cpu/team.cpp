#include "megatron_core/backend/cpu/team.h"

#include <omp.h>

#include <algorithm>
#include <atomic>

namespace braid::cpu {
namespace {

constexpr int64_t kFloatsPerLine = 16;
constexpr int64_t kLeastSharedWork = 16384;  // elements; below this a barrier costs more than it saves

}  // namespace

float* Scratch::reserve(int64_t floats) {
  if (std::ssize(memory_) < floats + kFloatsPerLine) memory_ = std::vector<float>(floats + kFloatsPerLine);
  const auto position = static_cast<int64_t>(reinterpret_cast<uintptr_t>(memory_.data()) / sizeof(float));
  return memory_.data() + (round_up(position, kFloatsPerLine) - position);
}

const float* Worker::load(const Tensor& tensor, int64_t row, float* spare) const {
  if (tensor.dtype() == DType::Float32) return tensor.row<float>(row);
  kernels.widen(tensor.dtype(), tensor.address(row), spare, tensor.columns());
  return spare;
}

float* Worker::target(const Tensor& tensor, int64_t row, float* spare) {
  return tensor.dtype() == DType::Float32 ? tensor.row<float>(row) : spare;
}

void Worker::store(const float* values, const Tensor& tensor, int64_t row) const {
  if (tensor.dtype() == DType::Float32 && values == tensor.row<float>(row)) return;
  store_block(values, tensor, {row, row + 1}, {0, tensor.columns()});
}

void Worker::load_block(const Tensor& tensor, Range rows, Range columns, float* packed) const {
  for (int64_t row = rows.begin; row < rows.end; ++row, packed += columns.size())
    kernels.widen(tensor.dtype(), tensor.address(row, columns.begin), packed, columns.size());
}

void Worker::store_block(const float* packed, const Tensor& tensor, Range rows, Range columns) const {
  for (int64_t row = rows.begin; row < rows.end; ++row, packed += columns.size())
    kernels.narrow(packed, tensor.dtype(), tensor.address(row, columns.begin), columns.size());
}

void Team::split(const Loop& loop, const std::function<void(const Worker&, Range)>& body) {
  const int64_t buffer_size = round_up(loop.buffer_size, kFloatsPerLine);
  const int64_t per_thread = loop.buffers * buffer_size;
  float* buffers = buffers_.reserve(threads_ * per_thread);
  const auto run = [&](int thread, int threads) {
    body(Worker(kernels_, thread, buffers + thread * per_thread, buffer_size, scratches_[thread]),
         even_part(loop.count, threads, thread));
  };
  if (threads_ == 1 || loop.count * loop.cost < kLeastSharedWork) {
    run(0, 1);
  } else {
#pragma omp parallel num_threads(threads_)
    run(omp_get_thread_num(), omp_get_num_threads());
  }
}

void Team::share(const Loop& loop, const std::function<void(const Worker&, int64_t)>& body) {
  std::atomic<int64_t> next = 0;
  split(loop, [&](const Worker& worker, Range /*part*/) {
    for (int64_t i = next++; i < loop.count; i = next++) body(worker, i);
  });
}

}  // namespace braid::cpu
