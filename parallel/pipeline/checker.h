// Proves a schedule sound before anything runs it.
#pragma once

#include "parallel/pipeline/schedule.h"

namespace braid {

// Checks that each stage does every action of every micro-batch once and in a possible order, and then plays
// all stages with unbuffered sends. Throws std::logic_error, naming the stage and the action, if anything
// would go wrong.
void check_schedule(const Schedule& schedule, const Pipeline& pipeline);

}  // namespace braid
