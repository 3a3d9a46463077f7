// A pipeline schedule is data: a list of actions for each stage, which can be printed, checked and run.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace braid {

struct Action {
  enum class Kind {
    Forward,
    InputBackward,
    WeightBackward,
    SendActivation,
    ReceiveActivation,
    SendGradient,
    ReceiveGradient,
  };

  Kind kind;
  int micro_batch;

  bool is_transfer() const { return kind >= Kind::SendActivation; }
  bool is_send() const { return kind == Kind::SendActivation || kind == Kind::SendGradient; }
  // The stage at the other end of a transfer.
  int peer(int stage) const;
  std::string describe() const;  // F0, B0, W0; sF0, rF0 for activations; sB0, rB0 for gradients
  bool operator==(const Action&) const = default;
};

// Transfers that stand next to each other start together, and the stage goes on when all of them have ended.
using Actions = std::vector<Action>;
using Schedule = std::vector<Actions>;

// The transfers at the front of `actions`.
std::span<const Action> leading_transfers(std::span<const Action> actions);
std::string describe(const Actions& actions);

// After a warm-up, each stage alternates one forward with one backward pass, and so holds at most as many
// micro-batches as there are stages from it to the last. The first `frozen_stages` have nothing to train, so
// they only run forward, and no gradient is sent to them. In an evaluation that is all of them.
Schedule one_forward_one_backward(int stages, int micro_batches, int frozen_stages = 0);

}  // namespace braid
