#include "training/trainer.h"

#include <chrono>
#include <cmath>

#include "megatron_core/support/text.h"
#include "training/describe.h"
#include "training/evaluate.h"
#include "training/final_model.h"
#include "training/launch.h"
#include "training/reporter.h"
#include "training/run_folder.h"

namespace braid {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// All ranks see the same numbers, so all of them stop here together.
void require_finite(const char* what, double value, int64_t step) {
  if (std::isfinite(value)) return;
  fail("the {} is {} at step {}; a lower model.optim.lr or a longer warm-up may help", what, value, step);
}

void run_steps(Engine& engine, const Run& run, const RankGroups& groups, Reporter& reporter,
               Console& console) {
  const bool reports = groups.world().rank() == 0;
  for (int64_t step = 1; step <= run.budget.steps(); ++step) {
    const auto start = Clock::now();
    const GlobalBatch batch = run.training_batch(step, groups);
    const double rate = run.learning_rate(step);
    const auto [loss, gradient_norm] = engine.train_step(batch, step, rate);
    require_finite("loss", loss, step);
    require_finite("gradient norm", gradient_norm, step);
    if (reports) reporter.step({step, loss, gradient_norm, rate, batch.counts.tokens, seconds_since(start)});

    if (!run.budget.validates_after(step)) continue;
    const double validation_loss = evaluate(engine, run, groups, console).loss;
    require_finite("validation loss", validation_loss, step);
    if (reports) reporter.validation(step, validation_loss);
  }
}

}  // namespace

void train(const Run& run, Console& console) {
  run.require_training_data();
  const RunFolder folder(run);
  if (folder.is_finished()) {
    console.line(
        fmt::format("this run has finished already; its model is in {}", folder.paths().final_model()));
    return;
  }
  describe_run(run, console);
  const auto start = Clock::now();
  Reporter reporter(folder.paths().metrics(), run, console);
  std::unique_ptr<FinalModel> result;
  launch(run.config, [&](const RankContext& context) {
    Engine engine(run.config, make_model(run.config, context.groups), context);
    engine.optimizer().load(*run.initial_weights);
    run_steps(engine, run, context.groups, reporter, console);
    if (context.groups.world().rank() == 0)
      result = std::make_unique<FinalModel>(run, folder.paths().final_model());
    context.barrier();
    result->collect(engine.optimizer());
  });
  result->finish();
  if (run.config.examples.wants_exact_match())
    console.line("note: training validates by loss alone; braid eval also reports exact matches");
  console.line(fmt::format("finished in {}; the {} is in {}", format_duration(seconds_since(start)),
                           run.adapter ? "adapter" : "model", folder.paths().final_model()));
}

}  // namespace braid
