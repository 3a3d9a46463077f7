// CUDA's streams, events and memory, each with an owner.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <functional>

#include "megatron_core/support/pinned.h"
#include "megatron_core/tensor/tensor.h"

namespace braid::cuda {

void check(cudaError_t code, const char* call);

class Event : Pinned {
 public:
  Event();
  ~Event() { cudaEventDestroy(event_); }

  cudaEvent_t get() const { return event_; }
  bool has_passed() const;

 private:
  cudaEvent_t event_ = nullptr;
};

// A stream on the calling thread's GPU, with grow-only memory for the inside of its operations.
class Queue : Pinned {
 public:
  // Traffic gets the GPU before computation does, since other ranks are waiting for it.
  enum class Priority { Computation, Traffic };
  // Each names memory that may be in use at the same time as the others.
  enum class Scratch { Library, Partial, Strips, Sums };

  explicit Queue(Priority priority);
  ~Queue();

  cudaStream_t stream() const { return stream_; }
  void record(const Event& event) const { check(cudaEventRecord(event.get(), stream_), "cudaEventRecord"); }
  // Later work waits for the event's last record. The host does not.
  void await(const Event& event) const {
    check(cudaStreamWaitEvent(stream_, event.get(), 0), "cudaStreamWaitEvent");
  }

  // Waits for all earlier work. Meanwhile it calls the watcher with the seconds so far, which may throw.
  void synchronize() const;
  void set_watcher(std::function<void(double)> watcher) { watcher_ = std::move(watcher); }

  // Valid for the work that is queued before this kind is next asked for.
  Tensor scratch(Scratch kind, DType dtype, int64_t rows, int64_t columns = 1);

 private:
  struct Room {
    void* memory = nullptr;
    int64_t bytes = 0;
  };

  cudaStream_t stream_ = nullptr;
  std::array<Room, 4> rooms_;
  std::function<void(double)> watcher_;
};

}  // namespace braid::cuda
