#include "parallel/pipeline/schedule.h"

#include <array>
#include <deque>

#include "megatron_core/support/error.h"
#include "megatron_core/support/lists.h"
#include "megatron_core/support/text.h"

namespace braid {
namespace {

using Kind = Action::Kind;

// A stage's forward and input-backward passes, in the order that 1F1B and the zero-bubble schedule share.
Actions alternate(const Pipeline& pipeline, int stage) {
  const auto [stages, micro_batches, chunks, frozen] = pipeline;
  require(micro_batches % pipeline.round() == 0, "{} interleaved stages cannot take {} micro-batches", stages,
          micro_batches);
  const int passes = micro_batches * chunks;
  const int warm_up = pipeline.warm_up(stage);
  const auto nth = [&pipeline](Kind kind, int n) {
    const int chunk = n / pipeline.stages % pipeline.chunks;
    return Action{kind, n / pipeline.virtual_stages() * pipeline.stages + n % pipeline.stages,
                  kind == Kind::Forward ? chunk : pipeline.chunks - 1 - chunk};
  };
  Actions order;
  for (int turn = 0; turn < passes + warm_up; ++turn) {
    if (turn < passes) order.push_back(nth(Kind::Forward, turn));
    if (turn < warm_up) continue;
    const Action backward = nth(Kind::InputBackward, turn - warm_up);
    if (pipeline.virtual_stage_of(stage, backward.chunk) >= frozen) order.push_back(backward);
  }
  return order;
}

// A stage's whole list of actions: its passes, their weight gradients, and the transfers that feed each pass
// and hand its result on.
Actions complete(const Pipeline& pipeline, int stage, bool defers) {
  Actions actions;
  std::deque<Action> deferred;
  for (const Action& pass : alternate(pipeline, stage)) {
    const int virtual_stage = pipeline.virtual_stage_of(stage, pass.chunk);
    const bool has_next = virtual_stage + 1 < pipeline.virtual_stages();
    const auto add = [&](Kind kind, bool needed = true) {
      if (needed) actions.push_back({kind, pass.micro_batch, pass.chunk});
    };
    if (pass.kind == Kind::Forward) {
      add(Kind::ReceiveActivation, virtual_stage > 0);
      add(Kind::Forward);
      add(Kind::SendActivation, has_next);
      continue;
    }
    add(Kind::ReceiveGradient, has_next);
    add(Kind::InputBackward);
    add(Kind::WeightBackward, !defers);
    add(Kind::SendGradient, virtual_stage > pipeline.frozen_virtual_stages);
    if (defers) deferred.push_back({Kind::WeightBackward, pass.micro_batch, pass.chunk});
    for (; std::ssize(deferred) > stage; deferred.pop_front()) actions.push_back(deferred.front());
  }
  actions.insert(actions.end(), deferred.begin(), deferred.end());
  return actions;
}

Schedule for_all_stages(const Pipeline& pipeline, bool defers) {
  Schedule schedule(pipeline.stages);
  for (int stage = 0; stage < pipeline.stages; ++stage) schedule[stage] = complete(pipeline, stage, defers);
  return schedule;
}

}  // namespace

std::string Action::describe() const {
  constexpr std::array kNames{"F", "B", "W", "sF", "rF", "sB", "rB"};
  return kNames[static_cast<size_t>(kind)] + std::to_string(micro_batch) +
         (chunk > 0 ? "." + std::to_string(chunk) : "");
}

std::string describe(const Actions& actions) { return join(transformed(actions, &Action::describe), " "); }

Schedule one_forward_one_backward(const Pipeline& pipeline) { return for_all_stages(pipeline, false); }

Schedule zero_bubble(const Pipeline& pipeline) { return for_all_stages(pipeline, true); }

}  // namespace braid
