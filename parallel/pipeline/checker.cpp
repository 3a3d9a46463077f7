#include "parallel/pipeline/checker.h"

#include <algorithm>
#include <deque>
#include <set>

#include "megatron_core/support/error.h"
#include "megatron_core/support/range.h"

namespace braid {
namespace {

using Kind = Action::Kind;

// For each kind of action that a stage needs, the kinds that must have ended before it for the same
// micro-batch.
std::vector<std::pair<Kind, std::vector<Kind>>> needs_of(int stage, int stages, int frozen_stages) {
  const bool has_previous = stage > 0;
  const bool has_next = stage + 1 < stages;
  std::vector<std::pair<Kind, std::vector<Kind>>> needs;
  if (has_previous) needs.push_back({Kind::ReceiveActivation, {}});
  needs.emplace_back(Kind::Forward,
                     has_previous ? std::vector{Kind::ReceiveActivation} : std::vector<Kind>{});
  if (has_next) needs.push_back({Kind::SendActivation, {Kind::Forward}});
  if (stage < frozen_stages) return needs;
  if (has_next) needs.push_back({Kind::ReceiveGradient, {Kind::Forward}});
  needs.push_back({Kind::InputBackward, {has_next ? Kind::ReceiveGradient : Kind::Forward}});
  needs.push_back({Kind::WeightBackward, {Kind::InputBackward}});
  if (stage > frozen_stages) needs.push_back({Kind::SendGradient, {Kind::InputBackward}});
  return needs;
}

void check_order(const Schedule& schedule, int stage, int micro_batches, int frozen_stages) {
  const auto needs = needs_of(stage, static_cast<int>(schedule.size()), frozen_stages);
  std::set<std::pair<Kind, int>> done;
  for (const Action& action : schedule[stage]) {
    const auto need = std::ranges::find(needs, action.kind, [](const auto& entry) { return entry.first; });
    if (need == needs.end() || !Range{0, micro_batches}.contains(action.micro_batch) ||
        !done.emplace(action.kind, action.micro_batch).second) {
      defect("schedule: stage {} has a {} too many", stage, action.describe());
    }
    for (const Kind earlier : need->second) {
      if (done.contains({earlier, action.micro_batch})) continue;
      defect("schedule: stage {} has {} before {}", stage, action.describe(),
             Action{earlier, action.micro_batch}.describe());
    }
  }
  for (int micro_batch = 0; micro_batch < micro_batches; ++micro_batch) {
    for (const auto& [kind, earlier] : needs) {
      if (!done.contains({kind, micro_batch}))
        defect("schedule: stage {} lacks {}", stage, Action{kind, micro_batch}.describe());
    }
  }
}

// A stage in play: what it has yet to do, and the transfers that it has started and is waiting for.
struct Player {
  std::span<const Action> remaining;
  std::deque<Action> waiting;

  // Runs on to the next transfers. Returns whether it moved.
  bool advance() {
    if (!waiting.empty() || remaining.empty()) return false;
    const auto transfers = leading_transfers(remaining);
    waiting.assign(transfers.begin(), transfers.end());
    remaining = remaining.subspan(std::max<size_t>(transfers.size(), 1));
    return true;
  }
};

// Ends the oldest transfer of one direction if both stages have started it.
bool deliver(Player& sender, Kind send, Player& receiver, Kind receive) {
  const auto sent = std::ranges::find(sender.waiting, send, &Action::kind);
  const auto received = std::ranges::find(receiver.waiting, receive, &Action::kind);
  if (sent == sender.waiting.end() || received == receiver.waiting.end()) return false;
  if (sent->micro_batch != received->micro_batch) {
    defect("schedule: {} would be delivered to {}", sent->describe(), received->describe());
  }
  sender.waiting.erase(sent);
  receiver.waiting.erase(received);
  return true;
}

}  // namespace

void check_schedule(const Schedule& schedule, int micro_batches, int frozen_stages) {
  std::vector<Player> players;
  for (int stage = 0; stage < std::ssize(schedule); ++stage) {
    check_order(schedule, stage, micro_batches, frozen_stages);
    players.push_back({.remaining = schedule[stage]});
  }
  for (bool moved = true; moved;) {
    moved = false;
    for (Player& player : players) moved |= player.advance();
    for (size_t stage = 0; stage + 1 < players.size(); ++stage) {
      moved |= deliver(players[stage], Kind::SendActivation, players[stage + 1], Kind::ReceiveActivation);
      moved |= deliver(players[stage + 1], Kind::SendGradient, players[stage], Kind::ReceiveGradient);
    }
  }
  for (size_t stage = 0; stage < players.size(); ++stage) {
    if (players[stage].waiting.empty()) continue;
    defect("schedule: stage {} would wait for ever at {}", stage, players[stage].waiting.front().describe());
  }
}

}  // namespace braid
