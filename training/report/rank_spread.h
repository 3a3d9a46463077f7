// Which rank has worked longest in a step, and which has taken the most memory.
#pragma once

#include "parallel/rank_context.h"

namespace braid {

struct RankSpread {
  int64_t slowest = 0;
  // A step lasts equally long on all ranks, so these leave out the time in which a rank waits for others.
  double slowest_seconds = 0, median_seconds = 0;
  int64_t fullest = 0;
  int64_t fullest_bytes = 0;
};

// Every rank makes the call, with the timeline of a step that has taken `seconds`.
RankSpread compare_ranks(const Timeline& timeline, double seconds, const RankContext& context);

}  // namespace braid
