#include "training/saving/position.h"

#include <algorithm>

#include "training/checkpoint/directory.h"
#include "training/config/run_paths.h"
#include "training/saving/compatibility.h"

namespace braid::checkpoint {
namespace {

int64_t tokens_in(int64_t samples, const RunData& data) {
  if (data.uniform_length > 0) return samples * data.uniform_length;
  int64_t tokens = 0;
  for (int64_t index = 0; index < samples; ++index) tokens += data.training->count(index).tokens;
  return tokens;
}

int64_t source_count(const DataStage& stage) {
  return stage.sources.empty() ? 0 : stage.sources.back().source + 1;
}

// The checkpoint that the command names, or else the run folder's newest.
std::optional<Manifest> own_manifest(const RunConfig& config) {
  if (const auto& folder = config.output.found_in_checkpoint) return read_manifest(*folder);
  Console silent(nullptr);
  std::vector<Manifest> saved =
      CheckpointDirectory(RunPaths{config.output.folder()}.checkpoints(), silent).list();
  return saved.empty() ? std::nullopt : std::optional(std::move(saved.front()));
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
  } else if (!saved.stages.empty() && source_count(saved.stages.back()) == std::ssize(data.sources)) {
    data.resume(saved.stages);
  }
  if (!progress.tokens) progress.tokens = tokens_in(progress.samples, data);
  return {data, RunLength(trainer, data, progress.step, progress.samples), progress, notes};
}

void hold_out_as_trained(Run& run) {
  const std::optional<Manifest> saved = own_manifest(run.config);
  if (!saved || saved->stages.empty() ||
      std::ranges::none_of(saved->stages.back().sources, &SourceUse::is_part) ||
      !has_same_data(saved->fingerprints, run))
    return;
  run.data.resume(saved->stages);
  run.length = RunLength(run.config.trainer, run.data, saved->progress.step, saved->progress.samples);
}

}  // namespace braid::checkpoint
