#include "training/objectives/batches.h"

namespace braid {

GlobalBatch load_batch(const Dataset& dataset, Range samples, int64_t micro_batch_size,
                       const RankGroups& groups) {
  GlobalBatch batch{.dataset = &dataset, .samples = samples};
  for (int64_t index = samples.begin; index < samples.end; ++index) {
    const TokenCounts counts = dataset.count(index);
    batch.counts.tokens += counts.tokens;
    batch.counts.scored += counts.scored;
  }
  const Share share = groups.sample_share();
  batch.most_micro_batches = ceil_div(ceil_div(samples.size(), share.count), micro_batch_size);
  const Range own = even_part(samples.size(), share.count, share.index);
  for (int64_t first = own.begin; first < own.end; first += micro_batch_size) {
    std::vector<Sample> loaded;
    for (int64_t number = first; number < block_at(first, micro_batch_size, own.end).end; ++number) {
      loaded.push_back(dataset.sample(samples.begin + number));
    }
    batch.micro_batches.push_back(groups.micro_batch_of(loaded, first));
  }
  return batch;
}

}  // namespace braid
