// Finds the survey of each shard of a corpus, and reads only the shards that nobody has read before.
#pragma once

#include "megatron_core/data/pretraining/shards.h"
#include "megatron_core/data/run_data.h"

namespace braid {

struct SurveyedShard {
  const IndexedDataset* tokens = nullptr;
  std::optional<CorpusLabel> label;  // only if it is of these tokens
  TokenSurvey survey;
};

// The label or the cache has the survey of an untouched shard. The context's crew reads the other shards, in
// pieces, and refuses an index that is damaged.
std::vector<SurveyedShard> survey_shards(const Shards& shards, const std::string& name,
                                         const DataContext& context);

}  // namespace braid
