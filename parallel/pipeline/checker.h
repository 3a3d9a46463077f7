// Proves a schedule sound before anything runs it.
#pragma once

#include "parallel/pipeline/schedule.h"

namespace braid {

// Checks that each stage does every action of every micro-batch once and in a possible order, and then plays
// all stages with unbuffered sends. Throws std::logic_error, naming the stage and the action, if anything
// would go wrong. The first `frozen_stages` have no backward pass.
void check_schedule(const Schedule& schedule, int micro_batches, int frozen_stages = 0);

}  // namespace braid
