// A block's threads as fibers. One warp runs as far as it can before the next starts, which is what exposes a
// missing barrier.
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <vector>

constinit thread_local uint3 threadIdx{}, blockIdx{};

namespace braid::test::stand_in {
namespace {

constexpr unsigned kWarp = 32;
constexpr unsigned kMostThreads = 1024;
constexpr size_t kStackBytes = 128 << 10;

enum class State { Ready, AtExchange, AtBarrier, Done };

struct Thread {
  boost::context::fiber self, scheduler;
  State state = State::Done;
  unsigned exchanges = 0;
  std::array<float, 2>
      offered{};  // by turns, since a lane may reach the next exchange before others have read this one
};

class Block {
 public:
  ~Block() {
    body_ = nullptr;
    for (Thread& thread : threads_) {
      if (thread.self) thread.self = std::move(thread.self).resume();
    }
  }

  void run(unsigned count, const std::function<void()>& body) {
    body_ = &body;
    for (unsigned index = 0; index < count; ++index) {
      threads_[index].state = State::Ready;
      threads_[index].exchanges = 0;
    }
    for (const unsigned warps = count / kWarp;;) {
      unsigned at_barrier = 0;
      for (unsigned turn = 0; turn < warps; ++turn)
        at_barrier += run_warp(nth(turn, warps)) == State::AtBarrier ? 1 : 0;
      if (at_barrier == 0) return;
      demand(at_barrier == warps, "all threads of a block must reach its barrier");
    }
  }

  void pause(State state) {
    Thread& thread = threads_[threadIdx.x];
    thread.state = state;
    thread.scheduler = std::move(thread.scheduler).resume();
  }

  // Returns a function that gives each lane's value.
  auto exchange(unsigned lanes, float value) {
    demand(lanes == 0xffffffff, "the stand-in takes only whole warps");
    const unsigned turn = threads_[threadIdx.x].exchanges++ % 2;
    threads_[threadIdx.x].offered[turn] = value;
    pause(State::AtExchange);
    return [turn, warp = &threads_[threadIdx.x - threadIdx.x % kWarp]](unsigned lane) {
      return warp[lane].offered[turn];
    };
  }

  static unsigned nth(unsigned turn, unsigned count) {
    if (behaviour().order == WarpOrder::Scattered) return turn % 2 == 0 ? count - 1 - turn / 2 : turn / 2;
    return behaviour().order == WarpOrder::Forward ? turn : count - 1 - turn;
  }

 private:
  State run_warp(unsigned warp) {
    const Thread& first = threads_[size_t{warp} * kWarp];
    if (first.state == State::Done) return State::Done;
    do {
      for (unsigned turn = 0; turn < kWarp; ++turn) resume(warp * kWarp + nth(turn, kWarp));
      demand(
          std::all_of(&first, &first + kWarp, [&](const Thread& lane) { return lane.state == first.state; }),
          "all lanes of a warp must take part in its exchanges and barriers");
    } while (first.state == State::AtExchange);
    return first.state;
  }

  void resume(unsigned index) {
    Thread& thread = threads_[index];
    if (!thread.self) {
      thread.self = {std::allocator_arg, boost::context::protected_fixedsize_stack(kStackBytes),
                     [this, &thread](boost::context::fiber&& scheduler) {
                       thread.scheduler = std::move(scheduler);
                       for (; body_ != nullptr; pause(State::Done)) (*body_)();
                       return std::move(thread.scheduler);
                     }};
    }
    threadIdx.x = index;
    thread.self = std::move(thread.self).resume();
  }

  std::vector<Thread> threads_{kMostThreads};
  const std::function<void()>* body_ = nullptr;
};

Block& this_block() {
  thread_local Block block;
  return block;
}

}  // namespace

void run_grid(dim3 grid, dim3 block, const std::function<void()>& body) {
  demand(grid.x > 0 && grid.x <= INT32_MAX && grid.y * grid.z == 1, "a grid is a line of at least one block");
  demand(block.x > 0 && block.x <= kMostThreads && block.x % kWarp == 0 && block.y * block.z == 1,
         "a block is a line of whole warps");
  for (unsigned turn = 0; turn < grid.x; ++turn) {
    blockIdx.x = Block::nth(turn, grid.x);
    this_block().run(block.x, body);
  }
}

}  // namespace braid::test::stand_in

using braid::test::stand_in::this_block;

void __syncthreads() {
  if (!braid::test::stand_in::behaviour().skips_barriers)
    this_block().pause(braid::test::stand_in::State::AtBarrier);
}

float __shfl_xor_sync(unsigned lanes, float value, int distance) {
  return this_block().exchange(lanes, value)((threadIdx.x ^ distance) % 32);
}

unsigned __ballot_sync(unsigned lanes, bool vote) {
  const auto vote_of = this_block().exchange(lanes, vote ? 1 : 0);
  unsigned votes = 0;
  for (unsigned lane = 0; lane < 32; ++lane) votes |= static_cast<unsigned>(vote_of(lane)) << lane;
  return votes;
}
