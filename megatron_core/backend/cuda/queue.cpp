#include "megatron_core/backend/cuda/queue.h"

#include <thread>
#include <utility>

#include "megatron_core/support/error.h"
#include "megatron_core/support/memory.h"
#include "megatron_core/support/timeline.h"

namespace braid::cuda {

void check(cudaError_t code, const char* call) {
  if (code == cudaErrorMemoryAllocation) throw OutOfMemory("the GPU has no room for it");
  if (code != cudaSuccess) fail("{} reports: {}", call, cudaGetErrorString(code));
}

Event::Event(Use use) {
  check(cudaEventCreateWithFlags(&event_, use == Use::Timing ? cudaEventDefault : cudaEventDisableTiming),
        "cudaEventCreateWithFlags");
}

double Event::seconds_after(const Event& earlier) const {
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, earlier.event_, event_), "cudaEventElapsedTime");
  return milliseconds / 1e3;
}

bool Event::has_passed() const {
  const cudaError_t code = cudaEventQuery(event_);
  if (code != cudaErrorNotReady) check(code, "cudaEventQuery");
  return code == cudaSuccess;
}

Queue::Queue(Priority priority) {
  int least = 0;
  int greatest = 0;
  check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "cudaDeviceGetStreamPriorityRange");
  check(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking,
                                     priority == Priority::Traffic ? greatest : least),
        "cudaStreamCreateWithPriority");
}

Queue::~Queue() {
  for (const Room& room : rooms_) {
    if (room.memory != nullptr) cudaFreeAsync(room.memory, stream_);
  }
  cudaStreamDestroy(stream_);
}

// The host polls the stream, since a wait inside CUDA has no deadline, and would never end if
// another rank had died.
void Queue::synchronize() const {
  constexpr double kSpinSeconds = 0.002;
  const auto start = Clock::now();
  for (cudaError_t code = cudaErrorNotReady; code != cudaSuccess;) {
    code = cudaStreamQuery(stream_);
    if (code != cudaErrorNotReady) check(code, "work on the GPU");
    const double waited = seconds_since(start);
    if (watcher_) watcher_(code == cudaSuccess ? 0 : waited);
    if (code != cudaSuccess && waited > kSpinSeconds)
      std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
}

Tensor Queue::scratch(Scratch kind, DType dtype, int64_t rows, int64_t columns) {
  Room& room = rooms_[static_cast<size_t>(kind)];
  if (const int64_t bytes = rows * columns * size_of(dtype); bytes > room.bytes) {
    if (room.memory != nullptr)
      check(cudaFreeAsync(std::exchange(room, {}).memory, stream_), "cudaFreeAsync");
    check(cudaMallocAsync(&room.memory, bytes, stream_), "cudaMallocAsync");
    room.bytes = bytes;
  }
  return {{std::shared_ptr<std::byte>(), static_cast<std::byte*>(room.memory)}, dtype, rows, columns};
}

}  // namespace braid::cuda
