// Runs one stage's action list. Every schedule goes through here.
#pragma once

#include "megatron_core/module/module.h"
#include "parallel/pipeline/schedule.h"
#include "parallel/rank_context.h"

namespace braid {

// For a caller that measures each action. It must call `run` once.
using ActionWrapper = std::function<void(const Action& action, const std::function<void()>& run)>;

struct StageWork {
  Module& stage;
  // If the actions name more than these, the rest are fillers of one token that is not scored.
  std::span<const MicroBatch> micro_batches;
  PassOptions options;
  int64_t boundary_width = 0;  // features of an activation that passes between stages
  Tensor loss;                 // fp32 [1]; the last stage adds each micro-batch's loss to it
  ActionWrapper wrapper;
};

// In training, each trainable parameter's store hears once that its gradient is complete.
void run_schedule(const Actions& actions, const StageWork& work, const RankContext& context);

}  // namespace braid
