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

// A hash of all that a score depends on, beside the pair and the layout.
uint64_t reference_identity(const Run& run, uint64_t base) {
  using enum config::OnResume;
  const TrainerConfig& trainer = run.config.trainer;
  Hash hash = Hash{base}
                  .then(name_of(trainer.compute_type()))
                  .then(trainer.rounds_products() ? 1 : 0)
                  .then(trainer.exact ? 1 : 0);
  for (const config::ResolvedKey& key : run.keys) {
    if (key.on_resume == SameModel || key.on_resume == SameSeed) hash = hash.then(key.path).then(key.value);
  }
  return hash.bits;
}

struct PendingPairs final : Dataset {
  int64_t size() const override { return std::ssize(pairs); }
  Sample sample(int64_t index) const override { return pairs[index]; }

  std::vector<Sample> pairs;
};

}  // namespace

bool References::take(Engine& engine, const Run& run, Range training, int64_t validation_samples,
                      const RankGroups& groups, const ReferenceOptions& options) {
  constexpr double kLongestUnsaved = 60;  // seconds
  if (!run.config.dpo.is_on) return true;
  const bool leads = groups.world().rank() == 0;
  const uint64_t model = reference_identity(run, options.base);
  ReferenceScores& known = engine.references().by_tokens_;
  if (!options.kept_in.empty()) known = read_scores(options.kept_in, model);
  const TrainerConfig& trainer = run.config.trainer;
  PendingPairs pending;
  std::optional<Clock::time_point> last_save;  // set once a pair has been scored
  const auto save = [&] {
    if (leads && !options.kept_in.empty()) write_scores(options.kept_in, model, known);
    last_save = Clock::now();
  };
  // Returns whether to go on.
  const auto compute = [&] {
    if (pending.pairs.empty()) return true;
    if (!last_save) engine.optimizer().load(*run.initial_weights);
    last_save = last_save.value_or(Clock::now());
    const std::vector<ChosenAndRejected> found =
        engine.log_probabilities(load_batch(pending, {0, pending.size()}, trainer.micro_batch_size, groups));
    for (size_t i = 0; i < found.size(); ++i)
      known.at(key_of_pair(pending.pairs[i])) = {found[i], scored_lengths(pending.pairs[i])};
    pending.pairs.clear();
    const bool stops = options.stops && options.stops();
    if (stops || seconds_since(*last_save) > kLongestUnsaved) save();
    return !stops;
  };
  int64_t seen = 0;
  for (const auto& [dataset, samples] : {std::pair<DatasetPointer, Range>{run.data.training, training},
                                         {run.data.validation, {0, validation_samples}}}) {
    for (int64_t index = samples.begin; index < samples.end; ++index, ++seen) {
      if (options.console != nullptr && leads && last_save)
        options.console->progress_bar(
            "scoring the pairs with the reference",
            static_cast<double>(seen) / static_cast<double>(training.size() + validation_samples));
      Sample pair = dataset->sample(index);
      if (known.try_emplace(key_of_pair(pair)).second) pending.pairs.push_back(std::move(pair));
      if (pending.size() == trainer.global_batch_size && !compute()) return false;
    }
    if (!compute()) return false;
  }
  if (last_save) save();
  return true;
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
