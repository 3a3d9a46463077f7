#include "training/objectives/batches.h"

#include <array>

#include "parallel/comm/host_messages.h"

namespace braid {
namespace {

// The counts are of this rank's own samples.
GlobalBatch load_own_share(const Dataset& dataset, Range samples, int64_t micro_batch_size,
                           const RankGroups& groups) {
  GlobalBatch batch{.dataset = &dataset, .samples = samples};
  const Share share = groups.sample_share();
  batch.most_micro_batches = ceil_div(ceil_div(samples.size(), share.count), micro_batch_size);
  const Range own = even_part(samples.size(), share.count, share.index);
  for (int64_t first = own.begin; first < own.end; first += micro_batch_size) {
    std::vector<Sample> loaded;
    for (int64_t number = first; number < block_at(first, micro_batch_size, own.end).end; ++number) {
      const Sample& sample = loaded.emplace_back(dataset.sample(samples.begin + number));
      batch.counts.tokens += std::ssize(sample.ids);
      batch.counts.scored += sample.scored_tokens();
    }
    batch.micro_batches.push_back(groups.micro_batch_of(loaded, first));
  }
  return batch;
}

}  // namespace

GlobalBatch load_batch(const Dataset& dataset, Range samples, int64_t micro_batch_size,
                       const RankGroups& groups) {
  TokenCounts all;
  for (int64_t index = samples.begin; index < samples.end; ++index) {
    const TokenCounts counts = dataset.count(index);
    all.tokens += counts.tokens;
    all.scored += counts.scored;
  }
  GlobalBatch batch = load_own_share(dataset, samples, micro_batch_size, groups);
  batch.counts = all;
  return batch;
}

// If any rank meets bad data, all ranks read the whole batch, so that each of them can name the fault.
GlobalBatch load_batch(const Dataset& dataset, Range samples, int64_t micro_batch_size,
                       const RankContext& context) {
  const RankGroups& groups = context.groups;
  const int64_t shares = groups.sample_share().count;
  if (!dataset.reads_to_count() || shares == 1) return load_batch(dataset, samples, micro_batch_size, groups);
  GlobalBatch batch;
  double failures = 0;
  try {
    batch = load_own_share(dataset, samples, micro_batch_size, groups);
  } catch (const InputError&) {
    failures = 1;
  }
  std::array sums{static_cast<double>(batch.counts.tokens), static_cast<double>(batch.counts.scored),
                  failures};
  sum_numbers(groups.world(), context.device, sums.data(), sums.size());
  if (sums[2] > 0) return load_batch(dataset, samples, micro_batch_size, groups);
  const int64_t copies = groups.world().size() / shares;
  batch.counts = {static_cast<int64_t>(sums[0]) / copies, static_cast<int64_t>(sums[1]) / copies};
  return batch;
}

}  // namespace braid
