#include "parallel/pipeline/schedule.h"

#include <algorithm>
#include <array>

#include "megatron_core/support/text.h"

namespace braid {
namespace {

using Kind = Action::Kind;

// Puts around each computation the transfers that feed it and pass its result on.
Actions with_transfers(const Actions& computations, int stage, int stages, int frozen_stages) {
  const bool has_previous = stage > 0;
  const bool has_next = stage < stages - 1;
  Actions actions;
  const auto add_if = [&](bool needed, Kind kind, int micro_batch) {
    if (needed) actions.push_back({kind, micro_batch});
  };
  for (const auto [kind, micro_batch] : computations) {
    add_if(kind == Kind::Forward && has_previous, Kind::ReceiveActivation, micro_batch);
    add_if(kind == Kind::InputBackward && has_next, Kind::ReceiveGradient, micro_batch);
    actions.push_back({kind, micro_batch});
    add_if(kind == Kind::Forward && has_next, Kind::SendActivation, micro_batch);
    add_if(kind == Kind::WeightBackward && stage > frozen_stages, Kind::SendGradient, micro_batch);
  }
  return actions;
}

}  // namespace

int Action::peer(int stage) const {
  return kind == Kind::SendActivation || kind == Kind::ReceiveGradient ? stage + 1 : stage - 1;
}

std::string Action::describe() const {
  constexpr std::array kNames{"F", "B", "W", "sF", "rF", "sB", "rB"};
  return kNames[static_cast<size_t>(kind)] + std::to_string(micro_batch);
}

std::span<const Action> leading_transfers(std::span<const Action> actions) {
  return {actions.begin(), std::ranges::find_if_not(actions, &Action::is_transfer)};
}

std::string describe(const Actions& actions) {
  std::vector<std::string> names(actions.size());
  std::ranges::transform(actions, names.begin(), &Action::describe);
  return join(names, " ");
}

Schedule one_forward_one_backward(int stages, int micro_batches, int frozen_stages) {
  Schedule schedule;
  for (int stage = 0; stage < stages; ++stage) {
    const int warm_up = stages - stage - 1;
    Actions computations;
    for (int turn = 0; turn < micro_batches + warm_up; ++turn) {
      if (turn < micro_batches) computations.push_back({Kind::Forward, turn});
      if (turn < warm_up || stage < frozen_stages) continue;
      computations.push_back({Kind::InputBackward, turn - warm_up});
      computations.push_back({Kind::WeightBackward, turn - warm_up});
    }
    schedule.push_back(with_transfers(computations, stage, stages, frozen_stages));
  }
  return schedule;
}

}  // namespace braid
