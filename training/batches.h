// A global batch, as one rank sees it.
#pragma once

#include "megatron_core/data/dataset.h"
#include "parallel/rank_context.h"

namespace braid {

struct GlobalBatch {
  std::vector<MicroBatch> micro_batches;  // this data rank's; in a short last batch it may have none
  TokenCounts counts;                     // over all data ranks
  int64_t most_micro_batches = 0;         // of any data rank; under FSDP each has to make that many passes
};

GlobalBatch load_batch(const Dataset& dataset, Range samples, int64_t micro_batch_size,
                       const RankGroups& groups);

}  // namespace braid
