// The backward pass of one micro-batch, as a stack of closures.
#pragma once

#include <deque>
#include <functional>

#include "megatron_core/module/parameter.h"

namespace braid {

// Each closure names the parameters whose gradients it may add to. From these lists the tape keeps
// every parameter's count of outstanding contributions. A closure, with all that it saved, is dropped
// as soon as it has run.
class Tape {
 public:
  using Closure = std::function<void()>;
  enum class WeightGradients { AtOnce, Deferred };

  void record(Parameters parameters, Closure backward);
  // Records a backward closure that waits for other ranks. The weight gradients that are due just before the
  // closure are held back, so that the closure can run them with `fill_wait` while its message travels.
  void record_transfer(Closure backward);
  void fill_wait();
  // Queues weight-gradient work, which no input gradient waits for. Call this from a backward closure. The
  // work is dropped if none of the parameters is trainable.
  void hand_over(Parameters parameters, Closure weight_gradient);

  void backward(WeightGradients timing);
  void run_weight_gradients();
  bool defers() const { return timing_ == WeightGradients::Deferred; }

 private:
  struct Entry {
    Entry(Parameters contributed_to, Closure work);
    void run() const;

    Parameters parameters;
    Closure closure;
    bool transfers = false;
  };

  std::vector<Entry> entries_;
  std::deque<Entry> weight_gradients_;
  WeightGradients timing_ = WeightGradients::AtOnce;
};

}  // namespace braid
