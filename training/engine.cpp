#include "training/engine.h"

#include <algorithm>
#include <cmath>

#include "megatron_core/module/float16_module.h"
#include "megatron_core/module/recompute.h"
#include "models/finalize_gradients.h"
#include "models/gpt/gpt_model.h"
#include "parallel/gather_numbers.h"
#include "parallel/pipeline/checker.h"
#include "parallel/pipeline/executor.h"

namespace braid {
namespace {

// The stages before the first that has something to train.
int count_frozen_stages(Module& stage, const RankContext& context) {
  Communicator& pipeline = context.groups.pipeline();
  std::vector<bool> own(pipeline.size());
  own[pipeline.rank()] = std::ranges::any_of(stage.parameters(), is_trainable);
  const std::vector<bool> trains = any_rank(pipeline, context.device, own);
  return static_cast<int>(std::find(trains.begin(), trains.end(), true) - trains.begin());
}

// As in NeMo, a method's vectors are decayed like its matrices.
OptimizerConfig optimizer_settings(const RunConfig& config) {
  OptimizerConfig settings = config.optimizer;
  settings.decay_norms_and_biases |= config.method != nullptr;
  return settings;
}

}  // namespace

std::unique_ptr<Module> make_model(const RunConfig& config, const RankGroups& groups) {
  const auto stages = config.model.stage_layers(groups.pipeline().size(), config.trainer.sequence_length);
  auto gpt = std::make_unique<GptModel>(config.model, stages[groups.pipeline().rank()], groups);
  if (config.trainer.recompute == RecomputeMode::Full) {
    for (Child* layer : gpt->layers()) layer->wrap<Recompute>();
  }
  std::unique_ptr<Module> model = std::move(gpt);
  const DType type = config.trainer.compute_type();
  if (config.trainer.uses_o2()) model = std::make_unique<Float16Module>(std::move(model), type);
  if (config.method) peft::tune(*model, *config.method, groups, config.tuning.o2 ? type : DType::Float32);
  return model;
}

std::unique_ptr<Module> frozen(std::unique_ptr<Module> model) {
  for (Parameter* parameter : model->parameters()) parameter->freeze();
  return model;
}

Engine::Engine(const RunConfig& config, std::unique_ptr<Module> model, const RankContext& context)
    : config_(config),
      context_(context),
      model_(std::move(model)),
      frozen_stages_(count_frozen_stages(*model_, context)),
      plan_(make_gradient_plan(model_->parameters(), context.groups, config.gradients,
                               config.optimizer.is_distributed())),
      optimizer_(make_optimizer({model_->parameters(), plan_, optimizer_settings(config), context})),
      pass_options_{.dtype = config.trainer.compute_type(),
                    .training = false,
                    .selective_recompute = config.trainer.recompute == RecomputeMode::Selective},
      report_(context.device.zeros(DType::Float32, 2)),
      loss_(report_.slice_rows({0, 1})),
      squared_norm_(report_.slice_rows({1, 2})) {}

StepResult Engine::train_step(const GlobalBatch& batch, int64_t step, double learning_rate) {
  // The loss is a sum over the global batch's scored tokens, divided by their count. The data reduction takes
  // a mean over ranks, which the seed makes up for.
  const auto scored = static_cast<double>(std::max<int64_t>(batch.counts.scored, 1));
  PassOptions options = pass_options_;
  options.training = true;
  options.dropout_key = RandomKey{static_cast<uint64_t>(config_.trainer.seed)}.derive("dropout").derive(step);
  options.loss_seed = static_cast<float>(context_.groups.data().size() / scored);

  const auto timed = [&](const char* name, auto work) {
    const Timed span(timeline_, name);
    work();
  };
  timed("zero gradients", [&] { optimizer_->zero_gradients(); });
  timed("schedule", [&] { run_pipeline(batch, options); });
  timed("model reductions", [&] { finalize_model_gradients(plan_, context_); });
  timed("optimizer reductions", [&] { optimizer_->reduce_gradients(); });
  timed("gradient norm", [&] { optimizer_->measure_gradients(squared_norm_); });
  if (batch.counts.scored > 0) timed("update", [&] { optimizer_->update(squared_norm_, learning_rate); });

  const std::vector<float> report = context_.device.download(report_);
  return {.loss = report[0] / scored, .gradient_norm = std::sqrt(report[1])};
}

double Engine::evaluate(const GlobalBatch& batch) {
  run_pipeline(batch, pass_options_);
  return context_.device.download(loss_).front();
}

// Leaves the global batch's summed loss in `loss_`, on every rank.
void Engine::run_pipeline(const GlobalBatch& batch, const PassOptions& options) {
  context_.device.run(op::Fill{.out = loss_});
  run_schedule(actions_for(static_cast<int>(batch.micro_batches.size()), options.training),
               {.stage = *model_,
                .micro_batches = batch.micro_batches,
                .options = options,
                .boundary_width = config_.model.hidden_size,
                .loss = loss_,
                .timeline = timeline_},
               context_);
  if (context_.groups.tensor().rank() != 0)
    context_.device.run(op::Fill{.out = loss_});  // a copy of rank 0's
  context_.groups.world().all_reduce(loss_).wait();
}

const Actions& Engine::actions_for(int micro_batches, bool training) {
  const auto [entry, is_new] = checked_schedules_.try_emplace({micro_batches, training});
  if (is_new) {
    const Communicator& pipeline = context_.groups.pipeline();
    const int forward_only = training ? frozen_stages_ : pipeline.size();
    const Schedule schedule = one_forward_one_backward(pipeline.size(), micro_batches, forward_only);
    check_schedule(schedule, micro_batches, forward_only);
    entry->second = schedule[pipeline.rank()];
  }
  return entry->second;
}

}  // namespace braid
