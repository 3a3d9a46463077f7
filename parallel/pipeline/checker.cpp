#include "parallel/pipeline/checker.h"

#include <algorithm>
#include <optional>
#include <set>
#include <tuple>

#include "megatron_core/support/error.h"
#include "megatron_core/support/range.h"
#include "parallel/pipeline/play.h"

namespace braid {
namespace {

using Kind = Action::Kind;

// A kind of action that a virtual stage needs for every micro-batch. `after` is the kind of action that must
// have ended first, for the same micro-batch.
struct Need {
  Kind kind;
  std::optional<Kind> after;
};

std::vector<Need> needs_of(int virtual_stage, const Pipeline& pipeline) {
  const bool has_next = virtual_stage + 1 < pipeline.virtual_stages();
  std::vector<Need> needs;
  if (virtual_stage > 0) needs.push_back({Kind::ReceiveActivation});
  needs.push_back({Kind::Forward, virtual_stage > 0 ? std::optional(Kind::ReceiveActivation) : std::nullopt});
  if (has_next) needs.push_back({Kind::SendActivation, Kind::Forward});
  if (virtual_stage < pipeline.frozen_virtual_stages) return needs;
  if (has_next) needs.push_back({Kind::ReceiveGradient, Kind::Forward});
  needs.push_back({Kind::InputBackward, has_next ? Kind::ReceiveGradient : Kind::Forward});
  needs.push_back({Kind::WeightBackward, Kind::InputBackward});
  if (virtual_stage > pipeline.frozen_virtual_stages)
    needs.push_back({Kind::SendGradient, Kind::InputBackward});
  return needs;
}

void check_order(const Actions& actions, int stage, const Pipeline& pipeline) {
  std::set<std::tuple<Kind, int, int>> done;
  for (const Action& action : actions) {
    const auto [kind, micro_batch, chunk] = action;
    const std::vector<Need> needs = needs_of(pipeline.virtual_stage_of(stage, chunk), pipeline);
    const auto need = std::ranges::find(needs, kind, &Need::kind);
    if (need == needs.end() || !Range{0, pipeline.micro_batches}.contains(micro_batch) ||
        !Range{0, pipeline.chunks}.contains(chunk) || !done.emplace(kind, micro_batch, chunk).second) {
      defect("schedule: stage {} has a {} too many", stage, action.describe());
    }
    if (const std::optional<Kind> after = need->after;
        after && !done.contains({*after, micro_batch, chunk})) {
      defect("schedule: stage {} has {} before {}", stage, action.describe(),
             Action{*after, micro_batch, chunk}.describe());
    }
  }
  for (int chunk = 0; chunk < pipeline.chunks; ++chunk) {
    for (const Need& need : needs_of(pipeline.virtual_stage_of(stage, chunk), pipeline)) {
      for (int micro_batch = 0; micro_batch < pipeline.micro_batches; ++micro_batch) {
        if (!done.contains({need.kind, micro_batch, chunk}))
          defect("schedule: stage {} lacks {}", stage, Action{need.kind, micro_batch, chunk}.describe());
      }
    }
  }
}

}  // namespace

void check_schedule(const Schedule& schedule, const Pipeline& pipeline) {
  for (int stage = 0; stage < pipeline.stages; ++stage) check_order(schedule.at(stage), stage, pipeline);
  play(schedule, [](int /*stage*/, const Action& /*action*/) { return 0.0; });
}

}  // namespace braid
