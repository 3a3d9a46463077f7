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
  // From this end of a transfer to the other, along the model: 1 or -1.
  int step() const { return is_send() != moves_gradient() ? 1 : -1; }
  // F0, B0, W0; sF0, rF0 for activations; sB0, rB0 for gradients; F0.1 in chunk 1.
  std::string describe() const;
  bool operator==(const Action&) const = default;
};

// A stage waits for a receive where it stands. It goes on past a send, but has at most this many of each kind
// under way: before another, it waits for the oldest.
inline constexpr size_t kSendsUnderWay = 3;

using Actions = std::vector<Action>;
using Schedule = std::vector<Actions>;

std::string describe(const Actions& actions);

// The model is cut into stages x chunks virtual stages, which are dealt to the stages in turn.
struct Pipeline {
  int stages = 1;
  int micro_batches = 0;
  int chunks = 1;
  // How many leading virtual stages have nothing to train, and so only run forward. In an evaluation, all.
  int frozen_virtual_stages = 0;

  int virtual_stages() const { return stages * chunks; }
  int virtual_stage_of(int stage, int chunk) const { return chunk * stages + stage; }
  // Interleaving takes micro-batches in rounds of one for each stage, and `micro_batches` must fill them.
  int round() const { return chunks > 1 ? stages : 1; }
};

// After a warm-up, each stage alternates one forward with one backward pass. With one chunk it holds at most
// as many micro-batches as there are stages from it to the last. With more, this is Megatron's interleaving.
Schedule one_forward_one_backward(const Pipeline& pipeline);
// The same order of passes, but a stage sends each input gradient before it computes the weight gradients,
// and stage s puts those off by s passes. This is ZB-H1 (Qi et al., 2023): no stage holds more micro-batches
// than the first does anyway.
Schedule zero_bubble(const Pipeline& pipeline);

}  // namespace braid
