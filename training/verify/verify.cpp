#include "training/verify/verify.h"

#include <algorithm>
#include <cmath>

#include "megatron_core/backend/cpu/cpu_backend.h"
#include "training/setup/job_checks.h"
#include "training/verify/tolerance.h"

namespace braid {
namespace {

// The same model, data and precision, with nothing that divides, moves or repeats the work.
RunConfig on_one_rank(RunConfig config, bool on_cpu) {
  if (on_cpu) config.trainer.gpus = nullptr;
  config.layout = {};
  config.gradients = {};
  config.trainer.threads = cpu_cores();  // the layout's ranks are waiting meanwhile
  config.trainer.recompute = RecomputeMode::None;
  config.optimizer.name = "sgd";  // the update is thrown away, and SGD keeps the least state
  config.optimizer.distributed = config.optimizer.fsdp = false;
  return config;
}

class Verifier {
 public:
  Verifier(const Run& run, const VerifyOptions& options, Console& console)
      : run_(run),
        options_(options),
        console_(console),
        single_(on_one_rank(run.config, options.against_cpu)) {
    if (!run.job.leads()) return;
    run_ranks(single_, [&](const RankContext& context) {
      const auto model = options.model(single_, context.groups);
      Parameters parameters = model->parameters();
      weights_ = std::make_unique<HostTensors>(logical_tensors(parameters));
      std::erase_if(parameters, std::not_fn(is_trainable));
      gradients_ = std::make_unique<HostTensors>(logical_tensors(parameters));
    });
  }

  void run_rank(const RankContext& context) {
    Engine engine(run_.config, options_.model(run_.config, context.groups), context);
    engine.optimizer().load(*run_.initial_weights);
    for (int64_t step = 1; step <= std::min(options_.steps, run_.length.steps()); ++step) {
      engine.optimizer().write_weights(*weights_);
      const StepResult result = take_step(engine, step, context.groups, *gradients_);
      if (context.groups.world().rank() == 0) repeat_on_one_rank(step, result);
      run_.job.barrier();
      context.barrier();
    }
  }

 private:
  StepResult take_step(Engine& engine, int64_t step, const RankGroups& groups, TensorSink& gradients) const {
    StepResult result;
    do {  // in fp16, until the loss scale fits
      result = engine.train_step(run_.training_batch(step, groups), step, run_.learning_rate(step));
    } while (result.skipped);
    engine.optimizer().write_gradients(gradients);
    return result;
  }

  void repeat_on_one_rank(int64_t step, StepResult actual) {
    HostTensors gradients(gradients_->tensors());
    StepResult expected;
    run_ranks(single_, [&](const RankContext& context) {
      Engine engine(single_, options_.model(single_, context.groups), context);
      if (step == 1) check_initial_weights(engine);
      engine.optimizer().load(*weights_);
      expected = take_step(engine, step, context.groups, gradients);
    });
    compare(step, expected, actual, gradients);
  }

  void check_initial_weights(Engine& single) const {
    HostTensors expected(weights_->tensors());
    single.optimizer().load(*run_.initial_weights);
    single.optimizer().write_weights(expected);
    for (const TensorError& tensor : compare_tensors(expected, *weights_, Tolerance{})) {
      if (!tensor.agrees()) fail("the initial weights of {} differ from one rank's", tensor.name);
    }
    console_.line("initial weights: the same bits");
  }

  void compare(int64_t step, StepResult expected, StepResult actual, const HostTensors& gradients) const {
    const Tolerance tolerance = Tolerance::of(single_.trainer.compute_type());
    const char* advice =
        single_.trainer.precision == Precision::Float32
            ? ""
            : ". Rounding in 16 bits can do this by itself; trainer.precision=32 tells it from a fault";
    const auto check = [&](const char* what, double wanted, double found, double relative) {
      if (std::abs(found - wanted) <= relative * std::abs(wanted)) return;
      fail("step {}: the {} differs: {} in the layout, and {} on one rank{}", step, what, found, wanted,
           advice);
    };
    const std::vector<TensorError> errors = compare_tensors(gradients, *gradients_, tolerance);
    double worst = 0;
    for (const TensorError& tensor : errors) {
      worst = std::max(worst, tensor.share_of_allowed());
      if (tensor.agrees()) continue;
      fail(
          "step {}: the gradient of {} differs by {:.3g}, where {:.3g} is allowed; its norm is {:.6g} in the "
          "layout, "
          "and {:.6g} on one rank{}",
          step, tensor.name, tensor.error, tensor.allowed, tensor.actual_norm, tensor.expected_norm, advice);
    }
    check("loss", expected.loss, actual.loss, tolerance.loss);
    check("gradient norm", expected.gradient_norm, actual.gradient_norm, tolerance.relative);
    console_.line(
        fmt::format("step {}: loss {:.6f} and {:.6f}, norm {:.6g} and {:.6g}; {} gradients agree, the worst "
                    "at {:.1f}% of its tolerance",
                    step, actual.loss, expected.loss, actual.gradient_norm, expected.gradient_norm,
                    errors.size(), 100 * worst));
  }

  const Run& run_;
  const VerifyOptions& options_;
  Console& console_;
  RunConfig single_;
  // The layout's weights before the current step, and its gradients from that step. Only rank 0 fills them.
  std::unique_ptr<HostTensors> weights_ = std::make_unique<HostTensors>();
  std::unique_ptr<HostTensors> gradients_ = std::make_unique<HostTensors>();
};

}  // namespace

void verify(const Run& run, const VerifyOptions& options, Console& console) {
  require_same_inputs(run);
  Verifier verifier(run, options, console);
  RankHooks hooks = options.hooks;
  hooks.console = &console;
  run_ranks(run.config, [&](const RankContext& context) { verifier.run_rank(context); }, hooks, run.job);
  console.line("verified: this layout computes what one rank computes");
}

}  // namespace braid
