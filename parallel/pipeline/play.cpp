#include "parallel/pipeline/play.h"

#include <algorithm>
#include <array>

#include "megatron_core/support/error.h"

namespace braid {
namespace {

// The messages of one kind that one stage has sent, in order.
struct Channel {
  std::vector<std::pair<Action, double>> sent;  // each send, with the time at which its message can arrive
  std::vector<double> received;
};

struct Player {
  size_t next = 0;
  double clock = 0;
  std::array<Channel, 2> channels;  // activations, gradients
};

// `send` and `receive` return false if the stage cannot take the action yet.
bool send(Player& player, const Action& action, double travel) {
  Channel& channel = player.channels[action.moves_gradient() ? 1 : 0];
  if (channel.sent.size() >= kSendsUnderWay) {
    const size_t oldest = channel.sent.size() - kSendsUnderWay;
    if (channel.received.size() <= oldest) return false;
    player.clock = std::max(player.clock, channel.received[oldest]);
  }
  channel.sent.emplace_back(action, player.clock + travel);
  return true;
}

bool receive(std::vector<Player>& players, int stage, const Action& action) {
  const auto stages = static_cast<int>(players.size());
  const int virtual_stage = action.chunk * stages + stage + action.step();
  Channel& channel = players[virtual_stage % stages].channels[action.moves_gradient() ? 1 : 0];
  if (channel.sent.size() == channel.received.size()) return false;
  const auto [sent, arrival] = channel.sent[channel.received.size()];
  if (sent.micro_batch != action.micro_batch || sent.chunk != virtual_stage / stages)
    defect("schedule: {} would be delivered to {}", sent.describe(), action.describe());
  channel.received.push_back(players[stage].clock = std::max(players[stage].clock, arrival));
  return true;
}

}  // namespace

double Playback::idle_share() const {
  double busy = 0;
  for (const auto& stage : computations) {
    for (const Span& span : stage) busy += span.end - span.begin;
  }
  return length > 0 ? std::max(0.0, 1 - busy / (length * static_cast<double>(computations.size()))) : 0;
}

Playback play(const Schedule& schedule, const ActionCost& cost) {
  const auto stages = static_cast<int>(schedule.size());
  std::vector<Player> players(stages);
  Playback playback;
  playback.computations.resize(stages);
  const auto take = [&](int stage, const Action& action) {
    Player& player = players[stage];
    if (action.is_send()) return send(player, action, cost(stage, action));
    if (action.is_receive()) return receive(players, stage, action);
    playback.computations[stage].push_back({action, player.clock, player.clock + cost(stage, action)});
    player.clock = playback.computations[stage].back().end;
    playback.length = std::max(playback.length, player.clock);
    return true;
  };
  for (bool moved = true; std::exchange(moved, false);) {
    for (int stage = 0; stage < stages; ++stage) {
      for (size_t& next = players[stage].next;
           next < schedule[stage].size() && take(stage, schedule[stage][next]); ++next)
        moved = true;
    }
  }
  for (int stage = 0; stage < stages; ++stage) {
    if (const size_t next = players[stage].next; next < schedule[stage].size())
      defect("schedule: stage {} would wait for ever at {}", stage, schedule[stage][next].describe());
  }
  return playback;
}

}  // namespace braid
