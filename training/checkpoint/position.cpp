#include "training/checkpoint/position.h"

namespace braid::checkpoint {
namespace {

int64_t tokens_in(int64_t samples, const RunData& data) {
  if (data.uniform_length > 0) return samples * data.uniform_length;
  int64_t tokens = 0;
  for (int64_t index = 0; index < samples; ++index) tokens += data.training->count(index).tokens;
  return tokens;
}

}  // namespace

Position position_after(const Manifest& saved, const Run& run) {
  const TrainerConfig& trainer = run.config.trainer;
  RunData data = run.data;
  Progress progress = saved.progress;
  std::vector<std::string> notes;
  if (trainer.data_stage > saved.data_stage()) {
    notes = data.begin_stage(
        saved.stages, {trainer.data_stage, progress.step, progress.samples, progress.tokens.value_or(0)});
    progress = {.step = progress.step,  // no validation of an earlier stage is compared with this one's
                .samples = progress.samples,
                .tokens = progress.tokens,
                .updates = progress.updates,
                .loss_scale = progress.loss_scale};
  } else if (!saved.stages.empty() && saved.stages.back().sources.size() == data.sources.size()) {
    data.resume(saved.stages);
  }
  if (!progress.tokens) progress.tokens = tokens_in(progress.samples, data);
  return {data, RunLength(trainer, data, progress.step, progress.samples), progress, notes};
}

}  // namespace braid::checkpoint
