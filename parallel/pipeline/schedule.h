// A pipeline schedule is data: a list of actions for each stage, which can be printed, checked and run.
#pragma once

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
  int chunk = 0;

  bool is_transfer() const { return kind >= Kind::SendActivation; }
  bool is_send() const { return kind == Kind::SendActivation || kind == Kind::SendGradient; }
  bool is_receive() const { return is_transfer() && !is_send(); }
  bool moves_gradient() const { return kind >= Kind::SendGradient; }
  // The step along the model from this virtual stage to the other end of the transfer: 1 or -1.
  int step() const { return is_send() != moves_gradient() ? 1 : -1; }
  // The action's short name, with its micro-batch: F0, B0 and W0 for the passes; sF0 and rF0 to send and
  // receive an activation; sB0 and rB0 for a gradient. F0.1 is F0 in chunk 1.
  std::string describe() const;
  bool operator==(const Action&) const = default;
};

// A stage blocks at a receive, but goes on past a send. At most this many sends of each kind (activations,
// gradients) are under way: before the stage starts another, it waits for the oldest.
inline constexpr size_t kSendsUnderWay = 3;

using Actions = std::vector<Action>;
using Schedule = std::vector<Actions>;

std::string describe(const Actions& actions);

// The model is cut into stages x chunks virtual stages, which are dealt to the stages in turn.
struct Pipeline {
  int stages = 1;
  int micro_batches = 0;
  int chunks = 1;
  // How many leading virtual stages have nothing to train, and so only run forward. In an evaluation, every
  // virtual stage is frozen.
  int frozen_virtual_stages = 0;

  int virtual_stages() const { return stages * chunks; }
  int virtual_stage_of(int stage, int chunk) const { return chunk * stages + stage; }
  // The micro-batches in one round. Interleaving takes one micro-batch for each stage in a round, and
  // `micro_batches` must be a whole number of rounds.
  int round() const { return chunks > 1 ? stages : 1; }
  // The forward passes that a stage runs before it alternates them with backward passes.
  int warm_up(int stage) const {
    const int later_stages = stages - stage - 1;
    return chunks == 1 ? later_stages : 2 * later_stages + (chunks - 1) * stages;
  }
};

// 1F1B: after a warm-up, each stage alternates one forward with one backward pass. With one chunk, a stage
// holds at most as many micro-batches as there are stages from it to the last. With more chunks, this is
// Megatron's interleaved schedule.
Schedule one_forward_one_backward(const Pipeline& pipeline);
// The zero-bubble schedule ZB-H1 (Qi et al., 2023). The passes run in 1F1B's order, but a stage sends each
// input gradient before it computes the weight gradients, and stage s puts its weight gradients off by s
// passes. No stage holds more micro-batches than the first stage does anyway.
Schedule zero_bubble(const Pipeline& pipeline);

}  // namespace braid
