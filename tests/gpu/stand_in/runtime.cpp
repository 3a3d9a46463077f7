// The CUDA runtime: memory, streams and events. A thread's streams run on that thread, when it asks about
// one.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "tests/gpu/stand_in/stand_in.h"

// A place in a stream: the end of its first `count` entries.
struct Mark {
  std::shared_ptr<CUstream_st> stream;
  int64_t count = 0;
};

struct CUevent_st {  // NOLINT(readability-identifier-naming)
  Mark recorded;
  bool has_timing = false;
};

struct CUstream_st : std::enable_shared_from_this<CUstream_st> {  // NOLINT(readability-identifier-naming)
  struct Entry {
    std::function<bool()> work;
    Mark awaited;  // in place of work
  };

  bool is_traffic = false;
  std::atomic<int64_t> done = 0;  // any thread may ask about an event
  std::deque<Entry> pending;

  Mark end() { return {shared_from_this(), done + std::ssize(pending)}; }
};

namespace braid::test::stand_in {
namespace {

thread_local std::vector<std::shared_ptr<CUstream_st>> streams;
thread_local int64_t synchronizations = 0;

struct Allocation {
  size_t bytes = 0;
  bool is_device = false;
};

std::mutex allocations_mutex;
std::map<const char*, Allocation> allocations;

int gpu_count() {
  const char* count = std::getenv("STAND_IN_GPUS");
  return count != nullptr ? std::atoi(count) : 1;
}

// What it holds reads as NaN in every type.
cudaError_t allocate(void** address, size_t bytes, bool is_device) {
  if (bytes > size_t{1} << 33) return cudaErrorMemoryAllocation;
  demand(posix_memalign(address, 256, bytes) == 0, "the stand-in has run out of memory");
  if (is_device) std::memset(*address, 0xff, std::min<size_t>(bytes, 4 << 20));
  const std::scoped_lock lock(allocations_mutex);
  allocations[static_cast<char*>(*address)] = {bytes, is_device};
  return cudaSuccess;
}

void release(void* address, bool is_device) {
  const std::scoped_lock lock(allocations_mutex);
  const auto found = allocations.extract(static_cast<char*>(address));
  demand(!found.empty() && found.mapped().is_device == is_device,
         "memory is freed once, by the call that matches its kind");
  std::free(address);
}

bool lies_in(const void* address, size_t bytes, bool device) {
  if (behaviour().only_logs) return true;
  const auto* first = static_cast<const char*>(address);
  const std::scoped_lock lock(allocations_mutex);
  auto found = allocations.upper_bound(first);
  if (found == allocations.begin()) return false;
  --found;
  return found->second.is_device == device && first + bytes <= found->first + found->second.bytes;
}

// Returns whether it got there. What the stream will wait for runs before the stream's own earlier work, as
// it may, so another stream that has failed to wait for that work reads what is not there yet.
bool reach(const Mark& mark) {
  if (!mark.stream) return true;
  CUstream_st& stream = *mark.stream;
  int64_t free = stream.done;  // the entries before it wait for nothing
  while (free < mark.count && reach(Mark(stream.pending[free - stream.done].awaited)))
    free = std::max<int64_t>(free + 1, stream.done);
  for (; stream.done < std::min(free, mark.count); ++stream.done, stream.pending.pop_front()) {
    if (stream.pending.front().work && !stream.pending.front().work()) return false;
  }
  return stream.done >= mark.count;
}

// While a stream waits for another rank, that rank may be waiting for any of this one's other streams.
bool poll(CUstream_st& stream) {
  if (reach(stream.end())) return true;
  for (const auto& other : streams) reach(other->end());
  return false;
}

void finish_all() {
  for (const auto& stream : streams) reach(stream->end());
}

CUstream_st& known(cudaStream_t stream) {
  demand(std::ranges::count(streams, stream, &std::shared_ptr<CUstream_st>::get) == 1,
         "a stream is this thread's, and never the default one");
  return *stream;
}

}  // namespace

Behaviour& behaviour() {
  static Behaviour chosen;
  return chosen;
}

int64_t host_synchronizations() { return synchronizations; }

Log& call_log() {
  thread_local Log log;
  return log;
}

void await_idle_gpu() {
  if (std::getenv("STAND_IN_WAITS_FOR_IDLE") == nullptr) return;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  while (!std::ranges::all_of(streams, [](const auto& stream) { return poll(*stream); }))
    demand(std::chrono::steady_clock::now() < deadline, "a call that needs an idle GPU finds one in the end");
}

void demand(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "the GPU's stand-in finds this rule broken: %s\n", rule);
  std::abort();
}

void demand_device_memory(const void* address, size_t bytes, const char* rule) {
  demand(lies_in(address, bytes, true), rule);
}

void enqueue(cudaStream_t stream, std::function<bool()> work) {
  ++call_log().launches;
  if (!behaviour().only_logs) known(stream).pending.push_back({std::move(work)});
}

}  // namespace braid::test::stand_in

using namespace braid::test::stand_in;

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorNoDevice ? "no CUDA-capable device is detected" : "an error";
}

cudaError_t cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = 0;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  return (*count = gpu_count()) > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDevice(int* gpu) {
  *gpu = 0;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int gpu) {
  return 0 <= gpu && gpu < gpu_count() ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int gpu) {
  const char* hidden = std::getenv("STAND_IN_FIRST_GPU");  // as if a launcher had hidden the GPUs before it
  *properties = {.name = "a stand-in GPU",
                 .uuid = {{static_cast<char>(gpu + (hidden != nullptr ? std::stoi(hidden) : 0))}},
                 .totalGlobalMem = size_t{1} << 33,
                 .major = 9};
  if (const char* name = std::getenv("STAND_IN_GPU_NAME"))
    std::snprintf(properties->name, sizeof properties->name, "%s", name);
  return cudaSetDevice(gpu);
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = *total = size_t{1} << 33;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** address, size_t bytes) {
  await_idle_gpu();
  return allocate(address, bytes, true);
}

cudaError_t cudaMallocHost(void** address, size_t bytes) { return allocate(address, bytes, false); }

cudaError_t cudaMallocAsync(void** address, size_t bytes, cudaStream_t stream) {
  known(stream);
  call_log().scratch_bytes += static_cast<int64_t>(bytes);
  return allocate(address, bytes, true);
}

cudaError_t cudaFree(void* address) {
  finish_all();
  release(address, true);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* address) {
  finish_all();
  release(address, false);
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* address, cudaStream_t stream) {
  known(stream).pending.push_back({[=] {
    release(address, true);
    return true;
  }});
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  demand(lies_in(from, bytes, kind != cudaMemcpyHostToDevice) &&
             lies_in(to, bytes, kind != cudaMemcpyDeviceToHost),
         "a copy's ends are of the kinds that it names, and on the host are page-locked");
  // Every read then gives the same finite values, so that a trial passes.
  if (behaviour().only_logs && kind == cudaMemcpyDeviceToHost) std::memset(to, 0x3c, bytes);
  enqueue(stream, [=] {
    std::memcpy(to, from, bytes);
    return true;
  });
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  demand(flags == cudaStreamNonBlocking, "no stream waits for the default one");
  *stream = streams.emplace_back(std::make_shared<CUstream_st>()).get();
  (*stream)->is_traffic = priority < 0;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  reach(known(stream).end());
  stream->done += std::ssize(stream->pending);
  stream->pending.clear();
  std::erase_if(streams, [&](const auto& owner) { return owner.get() == stream; });
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  if (!poll(known(stream))) return cudaErrorNotReady;
  ++synchronizations;
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  *event = new CUevent_st{.has_timing = (flags & cudaEventDisableTiming) == 0};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  event->recorded = known(stream).end();
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const Mark& mark = event->recorded;
  return !mark.stream || mark.stream->done >= mark.count ? cudaSuccess : cudaErrorNotReady;
}

// Each entry of a stream takes a microsecond.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  demand(start->has_timing && end->has_timing && start->recorded.stream && end->recorded.stream,
         "timed events are made for timing, and have been recorded");
  if (cudaEventQuery(start) != cudaSuccess || cudaEventQuery(end) != cudaSuccess) return cudaErrorNotReady;
  *milliseconds = 1e-3F * static_cast<float>(end->recorded.count - start->recorded.count);
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  demand(flags == 0 && event->recorded.stream, "a stream waits for an event that has been recorded");
  const bool skips =
      known(stream).is_traffic ? behaviour().traffic_skips_waits : behaviour().computation_skips_waits;
  if (!skips) stream->pending.push_back({nullptr, event->recorded});
  return cudaSuccess;
}
