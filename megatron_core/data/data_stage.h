// A stage of a run's data: a stretch of steps with one blend and one sequence length. Checkpoints keep all
// stages, so that a source which comes again goes on where it was.
#pragma once

#include <string>
#include <vector>

#include "megatron_core/support/range.h"

namespace braid {

struct SourceUse {
  std::string name;
  uint64_t identity = 0;  // see Dataset::identity
  int64_t order = 0;      // the number that its shuffling is derived from
  int64_t epoch = 0;      // its samples in an epoch
  int64_t first = 0;      // its first sample in the stage
  int64_t drawn = 0;
};

struct DataStage {
  int64_t number = 1;
  int64_t steps_before = 0, first_sample = 0, first_token = 0;
  int64_t sequence_length = 0;  // 0 for examples
  std::vector<SourceUse> sources;
};

}  // namespace braid
