#include "parallel/pipeline/executor.h"

#include <algorithm>
#include <map>

namespace braid {
namespace {

using Kind = Action::Kind;

class Executor {
 public:
  Executor(const Actions& actions, const StageWork& work, const RankContext& context)
      : work_(work),
        device_(context.device),
        groups_(context.groups),
        has_backward_(std::ranges::count(actions, Kind::InputBackward, &Action::kind) > 0),
        sends_gradients_(std::ranges::count(actions, Kind::SendGradient, &Action::kind) > 0),
        forwards_left_(std::ssize(work.micro_batches)) {
    // Until the last forward pass has run, more contributions may come to any parameter.
    if (work.options.training) held_ = work.stage.parameters();
    std::erase_if(held_, std::not_fn(is_trainable));
    for (Parameter* parameter : held_) parameter->expect_contribution();
    release_after_last_forward();
  }

  void run(std::span<const Action> actions) {
    while (!actions.empty()) {
      const auto transfers = leading_transfers(actions);
      const auto next = actions.first(std::max<size_t>(transfers.size(), 1));
      const Timed timed(work_.timeline,
                        work_.timeline != nullptr ? describe({next.begin(), next.end()}) : "");
      if (transfers.empty()) compute(actions);
      exchange(transfers);
      actions = actions.subspan(next.size());
    }
  }

 private:
  // What a micro-batch leaves behind between its actions. Each tensor is dropped when it has been used.
  struct InFlight {
    std::unique_ptr<Pass> pass;
    Variable input, output;
  };

  void compute(std::span<const Action> actions) {
    const auto [kind, index] = actions.front();
    InFlight& flight = in_flight_[index];
    if (kind == Kind::Forward) return forward(flight, work_.micro_batches[index]);
    Tape& tape = flight.pass->tape();
    if (kind == Kind::InputBackward) {
      // When the weight gradients come next anyway, doing each at once frees its operands sooner.
      const bool fused = actions.size() > 1 && actions[1] == Action{Kind::WeightBackward, index};
      tape.backward(fused ? Tape::WeightGradients::AtOnce : Tape::WeightGradients::Deferred);
    } else {
      tape.run_weight_gradients();
      flight.pass.reset();
    }
  }

  void forward(InFlight& flight, const MicroBatch& batch) {
    flight.pass = std::make_unique<Pass>(device_, batch, work_.options);
    const Variable output = work_.stage.forward(*flight.pass, flight.input);
    flight.input.value = {};
    if (work_.stage.post_process()) {
      device_.run(op::Add{.a = work_.loss, .b = output.value, .out = work_.loss});
    } else {
      flight.output = {output.value, output.gradient};
    }
    if (!has_backward_) flight.pass.reset();
    --forwards_left_;
    release_after_last_forward();
  }

  void release_after_last_forward() {
    if (forwards_left_ > 0) return;
    for (Parameter* parameter : held_) parameter->contribution_landed();
  }

  void exchange(std::span<const Action> actions) {
    std::vector<Transfer> transfers;
    for (const Action& action : actions) {
      const int peer = action.peer(groups_.pipeline().rank());
      transfers.push_back(action.is_send() ? groups_.pipeline().send(outgoing(action), peer)
                                           : groups_.pipeline().receive(incoming(action), peer));
    }
    for (Transfer& transfer : transfers) transfer.wait();
  }

  Tensor outgoing(const Action& action) {
    InFlight& flight = in_flight_[action.micro_batch];
    return action.kind == Kind::SendActivation ? std::exchange(flight.output.value, {})
                                               : flight.input.gradient.take();
  }

  // Every stage knows the micro-batch, so no shape is ever sent.
  Tensor incoming(const Action& action) {
    InFlight& flight = in_flight_[action.micro_batch];
    const int64_t rows = groups_.resident_rows(work_.micro_batches[action.micro_batch].rows()).size();
    Tensor buffer = device_.empty(work_.options.dtype, rows, work_.boundary_width);
    if (action.kind == Kind::ReceiveActivation) {
      flight.input = {buffer, sends_gradients_ ? Gradient::wanted() : Gradient()};
    } else {
      flight.output.gradient.add(device_, buffer);  // the first term is only kept, not read
    }
    return buffer;
  }

  const StageWork& work_;
  Device& device_;
  const RankGroups& groups_;
  bool has_backward_;
  bool sends_gradients_;
  Parameters held_;
  int64_t forwards_left_;
  std::map<int, InFlight> in_flight_;
};

}  // namespace

void run_schedule(const Actions& actions, const StageWork& work, const RankContext& context) {
  Executor(actions, work, context).run(actions);
}

}  // namespace braid
