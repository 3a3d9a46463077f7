#include "megatron_core/autograd/tape.h"

#include <algorithm>

namespace braid {

Tape::Entry::Entry(Parameters contributed_to, Closure work)
    : parameters(std::move(contributed_to)), closure(std::move(work)) {
  std::erase_if(parameters, std::not_fn(is_trainable));
  for (Parameter* parameter : parameters) parameter->expect_contribution();
}

void Tape::Entry::run() const {
  closure();
  for (Parameter* parameter : parameters) parameter->contribution_landed();
}

void Tape::record(Parameters parameters, Closure backward) {
  entries_.emplace_back(std::move(parameters), std::move(backward));
}

void Tape::record_transfer(Closure backward) {
  entries_.emplace_back(Parameters(), std::move(backward)).transfers = true;
}

void Tape::fill_wait() {
  if (!defers()) run_weight_gradients();
}

void Tape::hand_over(Parameters parameters, Closure weight_gradient) {
  if (std::ranges::none_of(parameters, is_trainable)) return;
  weight_gradients_.emplace_back(std::move(parameters), std::move(weight_gradient));
}

void Tape::backward(WeightGradients timing) {
  timing_ = timing;
  while (!entries_.empty()) {
    const Entry entry = std::move(entries_.back());
    entries_.pop_back();
    entry.run();
    if (entries_.empty() || !entries_.back().transfers) fill_wait();
  }
}

void Tape::run_weight_gradients() {
  for (; !weight_gradients_.empty(); weight_gradients_.pop_front()) weight_gradients_.front().run();
}

}  // namespace braid
