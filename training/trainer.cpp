#include "training/trainer.h"

#include <algorithm>
#include <cmath>

#include "megatron_core/backend/cpu/cpu_backend.h"
#include "megatron_core/support/text.h"
#include "training/checkpoint/saver.h"
#include "training/describe.h"
#include "training/evaluate.h"
#include "training/explain_failure.h"
#include "training/final_model.h"
#include "training/job_checks.h"
#include "training/profile.h"
#include "training/reporter.h"
#include "training/trace.h"

namespace braid {
namespace {

using checkpoint::Progress;

bool is_over(const Run& run, const Progress& progress) {
  return progress.step == run.budget.steps() || progress.stops_early(run.config.stopping);
}

// What the ranks of one process share. Only the leading process has the folder's lock and a reporter, and
// rank 0 alone sets `result`.
struct Launch {
  const Run& run;
  const TrainOptions& options;
  Console& console;
  RunPaths paths;
  checkpoint::Shelf shelf;
  checkpoint::Fingerprints fingerprints;
  checkpoint::CheckpointPointer resumed;
  std::unique_ptr<Reporter> reporter;
  Progress reached;
  std::unique_ptr<FinalModel> result;
};

class RankLoop {
 public:
  // `progress` is the caller's, so that it can say where a failure came.
  RankLoop(Launch& launch, const RankContext& context, Progress& progress)
      : launch_(launch),
        run_(launch.run),
        context_(context),
        leads_(context.groups.world().rank() == 0),
        speaks_for_process_(leads_ || !run_.job.is_alone()),
        progress_(progress),
        engine_(run_.config, make_model(run_.config, context.groups), context),
        saver_(run_, launch.fingerprints, launch.shelf, context, launch.console) {
    load();
  }

  void run() {
    for (bool stops = false; !stops && !is_over(run_, progress_);) {
      ++progress_.step;
      const bool traced = std::ranges::count(run_.config.trainer.traced_steps, progress_.step) > 0;
      if (traced) context_.barrier();  // so that the tracks start together
      timeline_.clear();
      context_.record_on(traced || (leads_ && run_.config.trainer.profile) ? &timeline_ : nullptr);
      const auto [told_to_stop, long_unsaved] = take_step();
      if (leads_ && run_.config.trainer.profile) profile_.add_step(timeline_);
      if (run_.budget.validates_after(progress_.step)) validate();
      stops = told_to_stop;
      saver_.poll();
      if (run_.config.checkpoints.enabled && (stops || is_save_due(long_unsaved))) save();
      context_.record_on(nullptr);
      if (traced) write_trace(launch_.paths.traces(), progress_.step, timeline_, context_);
    }
    saver_.finish();
    profile_.print(launch_.console);
    if (speaks_for_process_) launch_.reached = progress_;
    if (is_over(run_, progress_) && !run_.config.checkpoints.final_is_best) collect_result();
  }

 private:
  void load() {
    const checkpoint::CheckpointPointer& saved = launch_.resumed;
    if (!saved) return engine_.optimizer().load(*run_.initial_weights);
    const checkpoint::SavedState first(saved, 1);
    const checkpoint::SavedState second(saved, 2);
    engine_.optimizer().load(checkpoint::SavedState(saved, 0, run_.initial_weights));
    engine_.optimizer().load_moments({&first, &second}, saved->manifest().progress.updates);
    progress_ = saved->manifest().progress;
    // Another initial scale is a request to start from that.
    std::optional<LossScale>& scale = engine_.loss_scale();
    if (const auto& earlier = progress_.loss_scale; scale && earlier && earlier->initial == scale->initial)
      scale = earlier;
    // Files that stay open keep their room on the disk, also once they are pruned.
    context_.barrier();
    if (speaks_for_process_) launch_.resumed.reset();
  }

  // All ranks see the same numbers, so they stop here together, and can still publish what they are saving.
  void require_finite(const char* what, double value) {
    if (std::isfinite(value)) return;
    saver_.finish();
    run_.job.barrier();
    fail("the {} is {}; a lower model.optim.lr or a longer warm-up may help", what, value);
  }

  Votes take_step() {
    const int64_t step = progress_.step;
    const Timed timed(context_.device.timeline(), fmt::format("step {}", step));
    const auto start = Clock::now();
    const GlobalBatch batch = run_.training_batch(step, context_.groups);
    const double rate = run_.learning_rate(step);
    const StepResult result =
        engine_.train_step(batch, step, rate, [this] { return ask_clocks_and_signals(); });
    require_finite("loss", result.loss);
    if (!result.skipped) require_finite("gradient norm", result.gradient_norm);
    progress_.loss_scale = engine_.loss_scale();
    progress_.samples = run_.budget.samples_of(step).end;
    progress_.updates = engine_.optimizer().updates();
    progress_.val_loss.reset();
    if (leads_) launch_.reporter->step({step, result, rate, batch.counts.tokens, seconds_since(start)});
    return result.votes;
  }

  void validate() {
    const Timed timed(context_.device.timeline(), "validation");
    const double loss = evaluate(engine_, run_, context_.groups, launch_.console).loss;
    require_finite("validation loss", loss);
    const StoppingConfig& stopping = run_.config.stopping;
    progress_.record_validation(loss, run_.budget.validation_samples(), stopping);
    if (!leads_) return;
    launch_.reporter->validation(progress_.step, loss);
    if (stopping.early && stopping.verbose && progress_.stale_validations > 0) {
      launch_.console.line(fmt::format("val_loss has not fallen in {} of {}", progress_.stale_validations,
                                       count_of(stopping.patience, "validation")));
    }
  }

  // Ranks may see these at different steps, so what any of them sees counts for all.
  Votes ask_clocks_and_signals() const {
    const TrainOptions& options = launch_.options;
    const bool stop =
        (options.stop != nullptr && *options.stop) || seconds_since(options.launched) >= seconds_allowed_;
    return {stop, seconds_since(last_save_) >= options.longest_unsaved_s};
  }

  bool is_save_due(bool long_unsaved) const {
    const CheckpointConfig& config = run_.config.checkpoints;
    const bool is_regular = config.interval > 0 ? progress_.step % config.interval == 0
                                                : run_.budget.ends_interval(progress_.step) || long_unsaved;
    return is_regular || (config.final_is_best && progress_.is_best()) || is_over(run_, progress_);
  }

  void save() {
    const Timed timed(context_.device.timeline(), "checkpoint");
    if (leads_) launch_.reporter->sync();
    saver_.save(engine_, progress_);
    last_save_ = Clock::now();
  }

  void collect_result() {
    if (leads_) launch_.result = std::make_unique<FinalModel>(run_, launch_.paths.final_model());
    HostTensors nothing;
    engine_.optimizer().write_trainable_weights(leads_ ? launch_.result->sink() : nothing);
  }

  Launch& launch_;
  const Run& run_;
  RankContext context_;
  bool leads_;
  bool speaks_for_process_;
  double seconds_allowed_ = run_.config.stopping.seconds_allowed();
  Clock::time_point last_save_ = Clock::now();
  Progress& progress_;
  Timeline timeline_;
  Profile profile_;
  Engine engine_;
  checkpoint::Saver saver_;
};

void write_result(Launch& done) {
  const Run& run = done.run;
  if (done.reached.stops_early(run.config.stopping)) {
    done.console.line(fmt::format("stopping early at step {}: val_loss has not fallen in {}",
                                  done.reached.step, count_of(done.reached.stale_validations, "validation")));
  }
  if (done.reached.updates == 0)
    done.console.line("warning: no step has made an update, so the weights are the initial ones");
  if (!done.result) {
    const auto best = done.shelf.open_best(checkpoint::Shelf::Damaged::SetAside);
    if (!best) fail("no whole checkpoint is left to take the best model from");
    done.console.line("the best model is that of " + best->folder());
    if (best->manifest().progress.val_loss != done.reached.lowest_val_loss)
      done.console.line("warning: an earlier step had a lower val_loss, and its checkpoint was not kept");
    done.result = std::make_unique<FinalModel>(run, done.paths.final_model());
    done.result->copy_from(checkpoint::SavedState(best, 0));
  }
  done.result->finish();
  if (run.config.examples.wants_exact_match())
    done.console.line("note: training validates by loss alone; braid eval also reports exact matches");
  done.console.line(fmt::format("finished in {}; the {} is in {}",
                                format_duration(seconds_since(done.options.launched)),
                                run.adapter ? "adapter" : "model", done.paths.final_model()));
}

// The leader takes the folder and decides where the run stands. Returns false if it has finished already.
bool open_folder(Launch& launch, std::optional<RunFolder>& folder) {
  const Job& job = launch.run.job;
  const bool is_finished =
      !job.lead([&] {
            return folder.emplace(launch.run, launch.console).is_finished(launch.fingerprints) ? "finished"
                                                                                               : "";
          })
           .empty();
  if (is_finished) return false;
  require_shared_folder(job, launch.paths.folder);
  const std::string checkpoint = job.lead([&] {
    if (folder) launch.resumed = folder->begin(launch.fingerprints);
    return launch.resumed ? launch.resumed->folder() : "";
  });
  if (!job.leads() && !checkpoint.empty())
    launch.resumed =
        std::make_shared<checkpoint::Checkpoint>(checkpoint, checkpoint::Checkpoint::Bytes::CheckedByLeader);
  return true;
}

}  // namespace

Ending train(Run run, const TrainOptions& options, Console& console) {
  run.require_training_data();
  const RunPaths paths{run.config.output.folder()};
  std::optional<RunFolder> folder;
  Launch shared{.run = run,
                .options = options,
                .console = console,
                .paths = paths,
                .shelf = {paths.checkpoints(), console},
                .fingerprints = checkpoint::fingerprints_of(run)};
  require_same_inputs(run.job, shared.fingerprints);
  if (!open_folder(shared, folder)) {
    console.line(fmt::format("this run has finished already; its model is in {}", paths.final_model()));
    return Ending::Finished;
  }
  const Progress start = shared.resumed ? shared.resumed->manifest().progress : Progress();
  run.budget = Budget(run.config.trainer, run.data, start.step, start.samples);
  describe_run(run, console);
  if (shared.resumed) console.line("resuming from " + shared.resumed->folder());
  if (run.config.trainer.gpus != nullptr && !each_rank_has_a_gpu(run.config, run.job))
    console.line("note: ranks share a GPU, so their messages pass through the host, which is slow");
  if (run.job.leads()) shared.reporter = std::make_unique<Reporter>(paths, run, start.step, console);

  const int threads = threads_per_rank(run.config, run.job);
  const auto rank = [&](const RankContext& context) {
    if (run.job.is_alone() && run.config.trainer.gpus == nullptr)
      keep_to_own_cores(context.groups.world().rank(), run.config.layout.ranks(), threads);
    Progress progress;
    try {
      RankLoop(shared, context, progress).run();
    } catch (...) {
      explain_failure(run.config, progress.step);
    }
  };
  launch(run.config, rank, options.hooks, run.job);

  if (!is_over(run, shared.reached)) {
    console.line(fmt::format("stopped after step {}; {}", shared.reached.step,
                             run.config.checkpoints.enabled ? "the same command goes on from there"
                                                            : "checkpoints are off, so nothing is saved"));
    return Ending::Stopped;
  }
  if (run.job.leads()) write_result(shared);
  return Ending::Finished;
}

}  // namespace braid
