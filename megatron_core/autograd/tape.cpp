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

void Tape::hand_over(Parameters parameters, Closure weight_gradient) {
  if (std::ranges::none_of(parameters, is_trainable)) return;
  weight_gradients_.emplace_back(std::move(parameters), std::move(weight_gradient));
}

void Tape::backward(WeightGradients timing) {
  while (!entries_.empty()) {
    const Entry entry = std::move(entries_.back());
    entries_.pop_back();
    entry.run();
    if (timing == WeightGradients::AtOnce) run_weight_gradients();
  }
}

void Tape::run_weight_gradients() {
  for (; !weight_gradients_.empty(); weight_gradients_.pop_front()) weight_gradients_.front().run();
}

}  // namespace braid
