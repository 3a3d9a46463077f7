#include "parallel/pipeline/executor.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

namespace braid {
namespace {

using Kind = Action::Kind;

// A filler's token may stand beside real ones in an expert's rows, so its sample has a number of its own.
MicroBatch filler_for(const RankGroups& groups) {
  const Sample sample = Sample::of({0}, {kUnscored});
  return groups.micro_batch_of({&sample, 1}, -1);
}

class Executor {
 public:
  Executor(const Actions& actions, const StageWork& work, const RankContext& context)
      : work_(work),
        device_(context.device),
        groups_(context.groups),
        filler_(filler_for(groups_)),
        forwards_left_(std::ranges::count(actions, Kind::Forward, &Action::kind)) {
    for (const Action& action : actions) kinds_by_chunk_.emplace(action.chunk, action.kind);
    // Until the last forward pass has run, more contributions may come to any parameter.
    if (work.options.training) held_ = work.stage.parameters();
    std::erase_if(held_, std::not_fn(is_trainable));
    for (Parameter* parameter : held_) parameter->expect_contribution();
    release_after_last_forward();
  }

  void run(std::span<const Action> actions) {
    for (; !actions.empty(); actions = actions.subspan(1)) {
      const auto run = [&] { take(actions); };
      if (work_.wrapper) {
        work_.wrapper(actions.front(), run);
      } else {
        run();
      }
    }
    for (std::deque<Transfer>& sends : sends_) {
      for (Transfer& transfer : sends) transfer.wait();
    }
  }

 private:
  // What a micro-batch leaves behind between its actions. Each tensor is dropped when it has been used.
  struct InFlight {
    std::unique_ptr<Pass> pass;
    Variable input, output;
  };

  InFlight& flight_of(const Action& action) { return in_flight_[{action.micro_batch, action.chunk}]; }
  bool has(Kind kind, const Action& beside) const { return kinds_by_chunk_.contains({beside.chunk, kind}); }
  const MicroBatch& batch_of(const Action& action) const {
    return action.micro_batch < std::ssize(work_.micro_batches) ? work_.micro_batches[action.micro_batch]
                                                                : filler_;
  }
  Communicator& channel_of(const Action& action) const {
    return action.moves_gradient() ? groups_.pipeline_backward() : groups_.pipeline();
  }
  int peer_of(const Action& action) const {
    const Communicator& stages = groups_.pipeline();
    return (stages.rank() + stages.size() + action.step()) % stages.size();
  }

  // Runs the first action of `actions`. The later actions are there to look ahead at.
  void take(std::span<const Action> actions) {
    const Action& action = actions.front();
    const Timed timed(device_.timeline(), action.describe());
    if (action.is_send()) return send(action);
    if (action.is_receive()) return receive(action);
    start_next_receive(actions);
    compute(actions);
  }

  void compute(std::span<const Action> actions) {
    const Action& action = actions.front();
    InFlight& flight = flight_of(action);
    if (action.kind == Kind::Forward) return forward(flight, action);
    Tape& tape = flight.pass->tape();
    if (action.kind == Kind::InputBackward) {
      // When the weight gradients come next anyway, computing each weight gradient at once frees
      // its operands sooner.
      const bool fused =
          actions.size() > 1 && actions[1] == Action{Kind::WeightBackward, action.micro_batch, action.chunk};
      tape.backward(fused ? Tape::WeightGradients::AtOnce : Tape::WeightGradients::Deferred);
    } else {
      tape.run_weight_gradients();
      flight.pass.reset();
    }
  }

  void forward(InFlight& flight, const Action& action) {
    PassOptions options = work_.options;
    options.chunk = action.chunk;
    flight.pass = std::make_unique<Pass>(device_, batch_of(action), options);
    const Variable output = work_.stage.forward(*flight.pass, flight.input);
    flight.input.value = {};
    if (has(Kind::SendActivation, action)) {
      flight.output = {output.value, output.gradient};
    } else if (work_.loss) {
      device_.run(kernel::Add{.a = work_.loss, .b = output.value, .out = work_.loss});
    }
    if (!has(Kind::InputBackward, action)) flight.pass.reset();
    --forwards_left_;
    release_after_last_forward();
  }

  void release_after_last_forward() {
    if (forwards_left_ > 0) return;
    for (Parameter* parameter : held_) parameter->contribution_landed();
  }

  void send(const Action& action) {
    std::deque<Transfer>& sends = sends_[action.moves_gradient() ? 1 : 0];
    for (; sends.size() >= kSendsUnderWay; sends.pop_front()) sends.front().wait();
    InFlight& flight = flight_of(action);
    const Tensor message =
        action.moves_gradient() ? flight.input.gradient.take() : std::exchange(flight.output.value, {});
    sends.push_back(channel_of(action).send(message, peer_of(action)));
  }

  // Starts the next receive early, so that its message can travel while the stage computes. Every stage knows
  // the micro-batch, so no shape is ever sent.
  void start_next_receive(std::span<const Action> actions) {
    const auto next = std::ranges::find_if(actions, &Action::is_receive);
    if (arriving_ || next == actions.end()) return;
    const int64_t rows = groups_.resident_rows(batch_of(*next).rows()).size();
    int64_t width = work_.boundary_width;
    if (!work_.carried_widths.empty()) {
      const auto [at_start, at_end] = work_.carried_widths[next->chunk];
      width += next->moves_gradient() ? at_end : at_start;
    }
    arriving_ = device_.empty(work_.options.dtype, rows, width);
    arrival_ = channel_of(*next).receive(arriving_, peer_of(*next));
  }

  void receive(const Action& action) {
    start_next_receive({&action, 1});
    arrival_.wait();
    const Tensor message = std::exchange(arriving_, {});
    InFlight& flight = flight_of(action);
    if (action.moves_gradient()) {
      flight.output.gradient.add(device_, message);
    } else {
      flight.input = {message, has(Kind::SendGradient, action) ? Gradient::wanted() : Gradient()};
    }
  }

  const StageWork& work_;
  Device& device_;
  const RankGroups& groups_;
  MicroBatch filler_;
  std::set<std::pair<int, Kind>> kinds_by_chunk_;
  Parameters held_;
  int64_t forwards_left_;
  std::map<std::pair<int, int>, InFlight> in_flight_;
  std::array<std::deque<Transfer>, 2> sends_;  // activations, gradients
  Tensor arriving_;
  Transfer arrival_{nullptr};
};

}  // namespace

void run_schedule(const Actions& actions, const StageWork& work, const RankContext& context) {
  Executor(actions, work, context).run(actions);
}

}  // namespace braid
