#include "training/preference/reference.h"

#include <algorithm>

#include "megatron_core/io/file.h"
#include "megatron_core/support/hash.h"
#include "training/engine.h"
#include "training/setup/run.h"

namespace braid {
namespace {

uint64_t key_of_pair(const Sample& pair) {
  Hash hash;
  for (const auto* values : {&pair.ids, &pair.labels, &pair.segment_starts})
    hash = hash.then(bytes_of<int32_t>(*values));
  return hash.bits;
}

ChosenAndRejected scored_lengths(const Sample& pair) {
  const auto middle = pair.labels.begin() + pair.segment_starts.back();
  const auto is_scored = [](int32_t label) { return label != kUnscored; };
  return {static_cast<double>(std::count_if(pair.labels.begin(), middle, is_scored)),
          static_cast<double>(std::count_if(middle, pair.labels.end(), is_scored))};
}

struct PendingPairs final : Dataset {
  int64_t size() const override { return std::ssize(pairs); }
  Sample sample(int64_t index) const override { return pairs[index]; }

  std::vector<Sample> pairs;
};

}  // namespace

void References::take(Engine& engine, const Run& run, Range training, int64_t validation_samples,
                      const RankGroups& groups, Console* console) {
  if (!run.config.dpo.is_on) return;
  engine.optimizer().load(*run.initial_weights);
  auto& known = engine.references().by_tokens_;
  const TrainerConfig& trainer = run.config.trainer;
  PendingPairs pending;
  const auto compute = [&] {
    if (pending.pairs.empty()) return;
    const std::vector<ChosenAndRejected> found =
        engine.log_probabilities(load_batch(pending, {0, pending.size()}, trainer.micro_batch_size, groups));
    for (size_t i = 0; i < found.size(); ++i)
      known.at(key_of_pair(pending.pairs[i])) = {found[i], scored_lengths(pending.pairs[i])};
    pending.pairs.clear();
  };
  int64_t seen = 0;
  for (const auto& [dataset, samples] : {std::pair<DatasetPointer, Range>{run.data.training, training},
                                         {run.data.validation, {0, validation_samples}}}) {
    for (int64_t index = samples.begin; index < samples.end; ++index, ++seen) {
      if (console != nullptr && groups.world().rank() == 0)
        console->progress_bar(
            "scoring the pairs with the reference",
            static_cast<double>(seen) / static_cast<double>(training.size() + validation_samples));
      Sample pair = dataset->sample(index);
      if (known.try_emplace(key_of_pair(pair)).second) pending.pairs.push_back(std::move(pair));
      if (pending.size() == trainer.global_batch_size) compute();
    }
    compute();
  }
}

std::vector<PairReference> References::of(const Dataset& dataset, Range samples) const {
  std::vector<PairReference> found;
  for (int64_t index = samples.begin; index < samples.end; ++index) {
    const auto entry = by_tokens_.find(key_of_pair(dataset.sample(index)));
    require(entry != by_tokens_.end(), "the reference has not scored sample {}", index);
    found.push_back(entry->second);
  }
  return found;
}

}  // namespace braid
