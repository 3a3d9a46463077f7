// Runs one stage's action list. Every schedule goes through here.
#pragma once

#include "megatron_core/module/module.h"
#include "megatron_core/support/timeline.h"
#include "parallel/pipeline/schedule.h"
#include "parallel/rank_context.h"

namespace braid {

struct StageWork {
  Module& stage;
  std::span<const MicroBatch> micro_batches;
  PassOptions options;
  int64_t boundary_width = 0;  // features of an activation that passes between stages
  Tensor loss;                 // fp32 [1]; the last stage adds each micro-batch's loss to it
  Timeline* timeline = nullptr;
};

// In training, each trainable parameter's store hears once that its gradient is complete.
void run_schedule(const Actions& actions, const StageWork& work, const RankContext& context);

}  // namespace braid
