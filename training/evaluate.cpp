#include "training/evaluate.h"

#include <algorithm>

namespace braid {

Evaluation evaluate(Engine& engine, const Run& run, const RankGroups& groups, Console& console) {
  const TrainerConfig& trainer = run.config.trainer;
  Evaluation result{.samples = run.budget.validation_samples()};
  for (int64_t first = 0; first < result.samples; first += trainer.global_batch_size) {
    if (groups.world().rank() == 0) {
      console.progress_bar("validating", static_cast<double>(first) / static_cast<double>(result.samples));
    }
    const Range samples = block_at(first, trainer.global_batch_size, result.samples);
    const GlobalBatch batch = load_batch(*run.data.validation, samples, trainer.micro_batch_size, groups);
    result.loss += engine.evaluate(batch);
    result.scored_tokens += batch.counts.scored;
  }
  result.loss /= static_cast<double>(std::max<int64_t>(result.scored_tokens, 1));
  return result;
}

}  // namespace braid
