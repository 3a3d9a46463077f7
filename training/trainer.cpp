#include "training/trainer.h"

#include <algorithm>
#include <cmath>

#include "megatron_core/support/text.h"
#include "parallel/gather_numbers.h"
#include "training/checkpoint/saver.h"
#include "training/describe.h"
#include "training/evaluate.h"
#include "training/explain_failure.h"
#include "training/final_model.h"
#include "training/reporter.h"
#include "training/trace.h"

namespace braid {
namespace {

using checkpoint::Progress;

bool is_over(const Run& run, const Progress& progress) {
  return progress.step == run.budget.steps() || progress.stops_early(run.config.stopping);
}

// What the ranks of one launch share. Rank 0 alone reports, and sets `result` and `reached`.
struct Launch {
  const Run& run;
  const TrainOptions& options;
  const RunFolder& folder;
  Console& console;
  checkpoint::Fingerprints fingerprints;
  checkpoint::CheckpointPointer resumed;
  Reporter& reporter;
  std::vector<Timeline> timelines;  // by rank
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
        progress_(progress),
        engine_(run_.config, make_model(run_.config, context.groups), context),
        saver_(run_, launch.fingerprints, launch.folder.shelf(), context, launch.console) {
    load();
  }

  void run() {
    for (bool stops = false; !stops && !is_over(run_, progress_);) {
      ++progress_.step;
      const bool traced = std::ranges::count(run_.config.trainer.traced_steps, progress_.step) > 0;
      timeline_ = traced ? &launch_.timelines[context_.groups.world().rank()] : nullptr;
      take_step();
      if (run_.budget.validates_after(progress_.step)) validate();
      const auto [told_to_stop, long_unsaved] = ask_clocks_and_signals();
      stops = told_to_stop;
      saver_.poll();
      if (run_.config.checkpoints.enabled && (stops || is_save_due(long_unsaved))) save();
      if (traced) write_timelines();
    }
    saver_.finish();
    if (leads_) launch_.reached = progress_;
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
    // Files that stay open keep their room on the disk, also once they are pruned.
    context_.barrier();
    if (leads_) launch_.resumed.reset();
  }

  // All ranks see the same numbers, so they stop here together, and can still publish what they are saving.
  void require_finite(const char* what, double value) {
    if (std::isfinite(value)) return;
    saver_.finish();
    fail("the {} is {}; a lower model.optim.lr or a longer warm-up may help", what, value);
  }

  void take_step() {
    const int64_t step = progress_.step;
    const Timed timed(timeline_, fmt::format("step {}", step));
    const auto start = Clock::now();
    const GlobalBatch batch = run_.training_batch(step, context_.groups);
    const double rate = run_.learning_rate(step);
    engine_.record_on(timeline_);
    const auto [loss, gradient_norm] = engine_.train_step(batch, step, rate);
    engine_.record_on(nullptr);
    require_finite("loss", loss);
    require_finite("gradient norm", gradient_norm);
    progress_.samples = run_.budget.samples_of(step).end;
    progress_.updates = engine_.optimizer().updates();
    progress_.val_loss.reset();
    if (leads_)
      launch_.reporter.step({step, loss, gradient_norm, rate, batch.counts.tokens, seconds_since(start)});
  }

  void validate() {
    const Timed timed(timeline_, "validation");
    const double loss = evaluate(engine_, run_, context_.groups, launch_.console).loss;
    require_finite("validation loss", loss);
    const StoppingConfig& stopping = run_.config.stopping;
    progress_.record_validation(loss, run_.budget.validation_samples(), stopping);
    if (!leads_) return;
    launch_.reporter.validation(progress_.step, loss);
    if (stopping.early && stopping.verbose && progress_.stale_validations > 0) {
      launch_.console.line(fmt::format("val_loss has not fallen in {} of {}", progress_.stale_validations,
                                       count_of(stopping.patience, "validation")));
    }
  }

  // Ranks may see these at different steps, so what any of them sees counts for all.
  std::pair<bool, bool> ask_clocks_and_signals() const {
    const TrainOptions& options = launch_.options;
    const bool stop =
        (options.stop != nullptr && *options.stop) || seconds_since(options.launched) >= seconds_allowed_;
    const bool unsaved = seconds_since(last_save_) >= options.longest_unsaved_s;
    const std::vector<bool> any = any_rank(context_.groups.world(), context_.device, {stop, unsaved});
    return {any[0], any[1]};
  }

  bool is_save_due(bool long_unsaved) const {
    const CheckpointConfig& config = run_.config.checkpoints;
    const bool is_regular = config.interval > 0 ? progress_.step % config.interval == 0
                                                : run_.budget.ends_interval(progress_.step) || long_unsaved;
    return is_regular || (config.final_is_best && progress_.is_best()) || is_over(run_, progress_);
  }

  void save() {
    const Timed timed(timeline_, "checkpoint");
    if (leads_) launch_.reporter.sync();
    saver_.save(engine_, progress_);
    last_save_ = Clock::now();
  }

  void write_timelines() {
    context_.barrier();
    if (leads_)
      write_trace(launch_.folder.paths().traces(), progress_.step, launch_.timelines, run_.config.layout);
    context_.barrier();
    timeline_->clear();
  }

  void collect_result() {
    if (leads_) launch_.result = std::make_unique<FinalModel>(run_, launch_.folder.paths().final_model());
    context_.barrier();
    launch_.result->collect(engine_.optimizer());
  }

  Launch& launch_;
  const Run& run_;
  RankContext context_;
  bool leads_;
  double seconds_allowed_ = run_.config.stopping.seconds_allowed();
  Clock::time_point last_save_ = Clock::now();
  Progress& progress_;
  Timeline* timeline_ = nullptr;
  Engine engine_;
  checkpoint::Saver saver_;
};

void write_result(Launch& done) {
  const Run& run = done.run;
  if (done.reached.stops_early(run.config.stopping)) {
    done.console.line(fmt::format("stopping early at step {}: val_loss has not fallen in {}",
                                  done.reached.step, count_of(done.reached.stale_validations, "validation")));
  }
  if (!done.result) {
    const auto best = done.folder.shelf().open_best(checkpoint::Shelf::Damaged::SetAside);
    if (!best) fail("no whole checkpoint is left to take the best model from");
    done.console.line("the best model is that of " + best->folder());
    if (best->manifest().progress.val_loss != done.reached.lowest_val_loss)
      done.console.line("warning: an earlier step had a lower val_loss, and its checkpoint was not kept");
    done.result = std::make_unique<FinalModel>(run, done.folder.paths().final_model());
    done.result->copy_from(checkpoint::SavedState(best, 0));
  }
  done.result->finish();
  if (run.config.examples.wants_exact_match())
    done.console.line("note: training validates by loss alone; braid eval also reports exact matches");
  done.console.line(fmt::format("finished in {}; the {} is in {}",
                                format_duration(seconds_since(done.options.launched)),
                                run.adapter ? "adapter" : "model", done.folder.paths().final_model()));
}

}  // namespace

Ending train(Run run, const TrainOptions& options, Console& console) {
  run.require_training_data();
  const RunFolder folder(run, console);
  const checkpoint::Fingerprints fingerprints = checkpoint::fingerprints_of(run);
  if (folder.is_finished(fingerprints)) {
    console.line(
        fmt::format("this run has finished already; its model is in {}", folder.paths().final_model()));
    return Ending::Finished;
  }
  checkpoint::CheckpointPointer resumed = folder.begin(fingerprints);
  const Progress start = resumed ? resumed->manifest().progress : Progress();
  run.budget = Budget(run.config.trainer, run.data, start.step, start.samples);
  describe_run(run, console);
  if (resumed) console.line("resuming from " + resumed->folder());

  Reporter reporter(folder.paths(), run, start.step, console);
  Launch shared{.run = run,
                .options = options,
                .folder = folder,
                .console = console,
                .fingerprints = fingerprints,
                .resumed = std::move(resumed),
                .reporter = reporter,
                .timelines = std::vector<Timeline>(run.config.layout.devices)};
  const auto rank = [&](const RankContext& context) {
    Progress progress;
    try {
      RankLoop(shared, context, progress).run();
    } catch (...) {
      explain_failure(run.config, progress.step);
    }
  };
  launch(run.config, rank, options.hooks);

  if (!is_over(run, shared.reached)) {
    console.line(fmt::format("stopped after step {}; {}", shared.reached.step,
                             run.config.checkpoints.enabled ? "the same command goes on from there"
                                                            : "checkpoints are off, so nothing is saved"));
    return Ending::Stopped;
  }
  write_result(shared);
  return Ending::Finished;
}

}  // namespace braid
