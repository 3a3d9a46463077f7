#include "training/saving/step_samples.h"

#include "training/checkpoint/directory.h"
#include "training/config/run_paths.h"
#include "training/saving/compatibility.h"
#include "training/saving/metrics_file.h"
#include "training/saving/position.h"

namespace braid::checkpoint {
namespace {

// Newest first, with the checkpoint that a branch begins from.
std::vector<Manifest> manifests_of_run(const RunConfig& config, const CheckpointDirectory& directory) {
  std::vector<Manifest> all = directory.list();
  for (const auto& named : {config.output.found_in_checkpoint, config.checkpoints.resume_from}) {
    if (all.empty() && named) all.push_back(read_manifest(*named));
  }
  return all;
}

void require_step_of_stage(const Manifest& newest, int64_t step, int64_t stage_of_config,
                           const CheckpointDirectory& directory) {
  if (stage_of_config > newest.data_stage() && step > newest.progress.step) return;
  int64_t stage = 1, last_step = newest.progress.step;
  for (const DataStage& each : newest.stages) {
    if (each.steps_before < step) stage = each.number;
    if (each.steps_before >= step) last_step = std::min(last_step, each.steps_before);
  }
  if (stage == stage_of_config) return;
  refuse("step {} is of data stage {}, and this config is of stage {}; {}/{} has that stage's settings", step,
         stage, stage_of_config, directory.path_of(last_step), kConfigFile);
}

}  // namespace

StepSamples samples_of_step(const Run& run, int64_t step, Console& console) {
  const TrainerConfig& trainer = run.config.trainer;
  const auto& checkpoint = run.config.output.found_in_checkpoint;
  const RunPaths paths{checkpoint ? *checkpoint + "/../.." : run.config.output.folder()};
  const CheckpointDirectory directory(paths.checkpoints(), console);
  std::vector<Manifest> saved = manifests_of_run(run.config, directory);
  if (!saved.empty()) require_step_of_stage(saved.front(), step, trainer.data_stage, directory);
  std::erase_if(saved, [&](const Manifest& each) { return each.data_stage() > trainer.data_stage; });
  Position position{run.data, run.length};
  bool is_own_data = true;
  if (!saved.empty()) {
    is_own_data =
        saved.front().data_stage() < trainer.data_stage || has_same_data(saved.front().fingerprints, run);
    if (is_own_data) position = position_after(saved.front(), run);
  }
  if (!is_own_data) console.line("note: the run in " + paths.folder + " has other data than this config");
  const DataStage& stage = position.data.stages.back();
  const auto first =
      step == stage.steps_before + 1 ? stage.first_sample : samples_after_step(paths.metrics(), step - 1);
  if (const auto end = samples_after_step(paths.metrics(), step);
      is_own_data && first && end && *end > *first && *first >= stage.first_sample)
    return {position.data, {*first, *end}};
  if (step <= position.progress.step)
    position.length = RunLength(trainer, position.data, stage.steps_before, stage.first_sample);
  if (step > position.length.steps())
    refuse("--step is {}, and the run has {}", step, position.length.steps());
  return {position.data, position.length.samples_of(step)};
}

}  // namespace braid::checkpoint
