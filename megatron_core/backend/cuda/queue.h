// RAII owners for CUDA's streams, events and scratch memory.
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
  enum class Use { Ordering, Timing };

  explicit Event(Use use = Use::Ordering);
  ~Event() { cudaEventDestroy(event_); }

  cudaEvent_t get() const { return event_; }
  bool has_passed() const;
  // Both events must be for timing, and must have passed.
  double seconds_after(const Event& earlier) const;

 private:
  cudaEvent_t event_ = nullptr;
};

// A stream on the calling thread's GPU, with grow-only scratch memory for the stream's operations.
class Queue : Pinned {
 public:
  // Traffic gets the GPU before computation does, since other ranks are waiting for the traffic.
  enum class Priority { Computation, Traffic };
  // Each kind of scratch has its own memory, so different kinds may be in use at the same time.
  enum class Scratch { Library, Partial, Strips, Sums, PaddedA, PaddedB, Products };

  explicit Queue(Priority priority);
  ~Queue();

  cudaStream_t stream() const { return stream_; }
  void record(const Event& event) const { check(cudaEventRecord(event.get(), stream_), "cudaEventRecord"); }
  // Makes later work on this stream wait for the event's last record. The host does not wait.
  void await(const Event& event) const {
    check(cudaStreamWaitEvent(stream_, event.get(), 0), "cudaStreamWaitEvent");
  }

  // Waits for all earlier work, and meanwhile calls the watcher with the seconds waited.
  // The watcher may throw.
  void synchronize() const;
  void set_watcher(std::function<void(double)> watcher) { watcher_ = std::move(watcher); }

  // Backend::keep_rows_apart, which the products and the transfers that follow this queue's work both heed.
  void keep_rows_apart(bool apart) { keeps_rows_apart_ = apart; }
  bool keeps_rows_apart() const { return keeps_rows_apart_; }

  // The tensor is valid for the work that is queued before the next request for the same kind of scratch.
  Tensor scratch(Scratch kind, DType dtype, int64_t rows, int64_t columns = 1);

 private:
  struct Room {
    void* memory = nullptr;
    int64_t bytes = 0;
  };

  cudaStream_t stream_ = nullptr;
  std::array<Room, 7> rooms_;
  std::function<void(double)> watcher_;
  bool keeps_rows_apart_ = false;
};

}  // namespace braid::cuda
