// What each rank did in one step, in Chrome's trace format, which Perfetto opens too.
#pragma once

#include "parallel/rank_context.h"

namespace braid {

// Every rank calls this with its own timeline, and rank 0 writes the file. Hosts share no clock, so
// the timelines must begin at a barrier.
void write_trace(const std::string& folder, int64_t step, const Timeline& timeline,
                 const RankContext& context);

}  // namespace braid
