#include "training/config/checkpoint_config.h"

#include <array>
#include <cmath>

#include "megatron_core/support/text.h"

namespace braid {

using config::OnResume;

void CheckpointConfig::declare(const config::Section& manager) {
  manager.key("create_checkpoint_callback", enabled, "Write checkpoints.").on_resume(OnResume::Free);
  manager
      .key("resume_if_exists", resume,
           "Go on from the run folder's newest checkpoint. If false, refuse a folder that has one.")
      .on_resume(OnResume::Free);
  manager
      .key("resume_ignore_no_checkpoint", may_start_afresh,
           "Start at step 1 if there is no checkpoint to resume from. If false, refuse.")
      .on_resume(OnResume::Free);
  manager
      .key("resume_from_checkpoint", resume_from,
           "A checkpoint to go on from, once: another run's for a branch, or an earlier one of this run's "
           "for a "
           "rewind.")
      .on_resume(OnResume::Free)
      .names_files();
  const config::Section callback =
      manager.section("checkpoint_callback_params")
          .unused_if([this] { return !enabled; }, "create_checkpoint_callback is false");
  callback
      .key("every_n_train_steps", interval,
           "Steps between checkpoints. 0: at each val_check_interval, and after 30 minutes without one.")
      .on_resume(OnResume::Free)
      .at_least(0);
  callback
      .key("save_top_k", keep_best,
           "How many of the best checkpoints to keep, or without validation of the newest. -1: all.")
      .on_resume(OnResume::Free)
      .at_least(-1);
  callback.key("keep_last", keep_last, "How many of the newest checkpoints to keep, beside the best.")
      .on_resume(OnResume::Free)
      .at_least(1);
  callback
      .key("keep_every_n_steps", keep_interval,
           "Save at each multiple of this step, and keep those checkpoints for good. 0: none.")
      .on_resume(OnResume::Free)
      .at_least(0);
  callback.key("save_best_model", final_is_best, "Make final/ the best step by `monitor`, not the last.")
      .on_resume(OnResume::Applies);
  callback.key("async_save", in_background, "Write checkpoints from a copy in memory while training goes on.")
      .on_resume(OnResume::Free);
  callback
      .choice("monitor", monitor,
              {{"val_loss", "val_loss"},
               {"validation_loss", "val_loss"},
               {"val_exact_string_match", "exact"},
               {"validation_exact_string_match", "exact"}},
              "What makes a checkpoint the best. For exact matches, each validation generates its answers.")
      .on_resume(OnResume::Applies);
  callback
      .choice("mode", mode, {{"auto", std::nullopt}, {"min", "min"}, {"max", "max"}},
              "Which way the monitored metric is better. It must be that metric's own way.")
      .on_resume(OnResume::Free);
}

void CheckpointConfig::check() const {
  const char* better = monitors_exact_match() ? "max" : "min";
  if (mode.value_or(better) == better) return;
  config::conflict(
      {"exp_manager.checkpoint_callback_params.monitor", "exp_manager.checkpoint_callback_params.mode"},
      "that would keep the worst checkpoints; this metric's mode is {}", better);
}

void StoppingConfig::declare(const config::Section& root, const config::Condition& saves) {
  root.section("trainer")
      .key("max_time", max_time,
           "Save and exit this long after each launch: DD:HH:MM:SS, HH:MM:SS or seconds.")
      .unused_if(std::not_fn(saves), "without checkpoints, a run that stopped early would lose its work")
      .on_resume(OnResume::Free);
  const config::Section manager = root.section("exp_manager");
  manager.key("create_early_stopping_callback", early, "End the run when val_loss has stopped falling.")
      .on_resume(OnResume::Applies);
  const config::Section callback =
      manager.section("early_stopping_callback_params")
          .unused_if([this] { return !early; }, "create_early_stopping_callback is false");
  callback
      .key("min_delta", min_delta,
           "How far val_loss must fall below its best so far to count as an improvement.")
      .on_resume(OnResume::Applies)
      .at_least(0);
  callback.key("patience", patience, "Validations in a row without an improvement, after which the run ends.")
      .on_resume(OnResume::Applies)
      .at_least(0);
  callback.key("verbose", verbose, "Print a line after each validation that brings no improvement.")
      .on_resume(OnResume::Free);
  callback.key("strict", strict, "Refuse early stopping in a run that has nothing to validate on.")
      .on_resume(OnResume::Free);
  // These two each accept one meaning. They are keys so that a config that asks for another is refused.
  callback
      .choice("monitor", monitor, {{"val_loss", "val_loss"}, {"validation_loss", "val_loss"}},
              "The metric that validations are compared by.")
      .on_resume(OnResume::Free);
  callback.choice("mode", mode, {{"min", "min"}}, "Which way the monitored metric is better: only min.")
      .on_resume(OnResume::Free);
}

double StoppingConfig::seconds_allowed() const {
  if (!max_time) return INFINITY;
  constexpr std::array<double, 4> kUnits{1, 60, 3600, 86400};
  const std::vector<std::string> parts = split(*max_time, ':');
  double seconds = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    const double count = parse_number(parts[parts.size() - 1 - i]).value_or(-1);
    // Two parts could be hours and minutes, or minutes and seconds.
    if (count < 0 || parts.size() == 2 || parts.size() > kUnits.size())
      config::conflict({"trainer.max_time"}, "write the time as DD:HH:MM:SS, as HH:MM:SS, or in seconds");
    seconds += count * kUnits[i];
  }
  return seconds;
}

}  // namespace braid
