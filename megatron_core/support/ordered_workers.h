// Work on a stream of items, spread over threads, with the results taken in the items' order.
#pragma once

#include <deque>
#include <functional>
#include <future>
#include <utility>
#include <vector>

#include "megatron_core/support/lists.h"

namespace braid {

// Items are gathered into batches, and at most `workers` batches are under way, so memory is bounded. `take`
// runs on the thread that adds the items. If several items fail, the earliest item's exception is thrown.
template <class Item, class Result>
class OrderedWorkers {
 public:
  OrderedWorkers(int workers, std::function<Result(const Item&)> work,
                 std::function<void(const Result&)> take)
      : workers_(workers), work_(std::move(work)), take_(std::move(take)) {}

  void add(Item item, size_t bytes) {
    batch_.push_back(std::move(item));
    batch_bytes_ += bytes + sizeof(Item);
    if (batch_bytes_ >= kBatchBytes) submit();
  }

  void finish() {
    submit();
    while (!running_.empty()) take_oldest();
  }

 private:
  static constexpr size_t kBatchBytes = 256 << 10;

  void submit() {
    if (std::ssize(running_) >= workers_) take_oldest();
    batch_bytes_ = 0;
    running_.push_back(std::async(std::launch::async, [this, batch = std::exchange(batch_, {})] {
      return transformed(batch, std::cref(work_));
    }));
  }

  void take_oldest() {
    for (const Result& result : running_.front().get()) take_(result);
    running_.pop_front();
  }

  int workers_;
  std::function<Result(const Item&)> work_;
  std::function<void(const Result&)> take_;
  std::vector<Item> batch_;
  size_t batch_bytes_ = 0;
  std::deque<std::future<std::vector<Result>>> running_;
};

}  // namespace braid
