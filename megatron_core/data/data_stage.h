// A stage of a run's data: a stretch of steps with one blend and one sequence length. Checkpoints keep all
// stages, so that a source which comes again goes on where it was.
#pragma once

#include <string>
#include <vector>

#include "megatron_core/support/range.h"

namespace braid {

// How a stage reads a source, or a part of one. A source is read in parts if an earlier stage has read only
// some of its files: those stay a dataset of their own, which goes on where it was.
struct SourceUse {
  std::string name;
  uint64_t identity = 0;  // see Dataset::identity
  int64_t order = 0;      // the number that its shuffling is derived from
  int64_t epoch = 0;      // its samples in an epoch
  int64_t first = 0;      // its first sample in the stage
  int64_t drawn = 0;
  int64_t source = 0;           // which of the stage's sources it is, or is a part of
  std::vector<uint64_t> files;  // the hash of each of its files, or of each shard's tokens
  bool is_part = false;
  int64_t pending = 0;  // the samples that a part gives before the source's first whole epoch in the stage
  bool is_sampled = false;  // from before fingerprint method 3: it has a sampled identity, and lists no files
};

struct DataStage {
  int64_t number = 1;
  int64_t steps_before = 0, first_sample = 0, first_token = 0;
  int64_t sequence_length = 0;  // 0 for examples
  std::vector<SourceUse> sources;
};

}  // namespace braid
