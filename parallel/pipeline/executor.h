// The executor, which runs one stage's list of actions under any pipeline schedule.
#pragma once

#include "megatron_core/module/module.h"
#include "parallel/pipeline/schedule.h"
#include "parallel/rank_context.h"

namespace braid {

// Wraps each action, for a caller that measures actions. The wrapper must call `run` once.
using ActionWrapper = std::function<void(const Action& action, const std::function<void()>& run)>;

struct StageWork {
  Module& stage;
  // If the actions name more micro-batches than this list has, the rest are fillers of one unscored token.
  std::span<const MicroBatch> micro_batches;
  PassOptions options;
  int64_t boundary_width = 0;  // features of an activation that passes between stages
  Tensor loss;  // optional: a scalar of the groups' sum type, to which the last stage adds each loss
  ActionWrapper wrapper;
  // If layers carry more than that activation: the further features at each chunk's start, and at its end.
  std::vector<std::pair<int64_t, int64_t>> carried_widths;
};

// Runs the actions in order. In training, each trainable parameter's store is told once that the parameter's
// gradient is complete.
void run_schedule(const Actions& actions, const StageWork& work, const RankContext& context);

}  // namespace braid
