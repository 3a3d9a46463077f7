#include "training/engine.h"

#include <algorithm>
#include <cmath>

#include "megatron_core/module/float16_module.h"
#include "models/finalize_gradients.h"
#include "models/peft/quantized_base.h"
#include "models/stage.h"
#include "parallel/comm/host_messages.h"
#include "parallel/pipeline/checker.h"

namespace braid {

std::unique_ptr<Module> make_model(const RunConfig& config, const RankGroups& groups) {
  const StageLayers layers{config.layers_of(groups.pipeline().rank()),
                           config.trainer.recompute == RecomputeMode::Full};
  std::unique_ptr<Module> model = std::make_unique<Stage>(config.model.make(groups), layers, groups);
  const DType type = config.trainer.compute_type();
  if (config.trainer.uses_o2()) model = std::make_unique<Float16Module>(std::move(model), type);
  // On a GPU, casting each of an adapter's small matrices at each use would cost as many launches as its
  // products.
  const bool is_adapter_narrow = config.tuning.o2.value_or(config.trainer.wants_gpu());
  if (!config.method) return model;
  peft::tune(*model, *config.method, groups, is_adapter_narrow ? type : DType::Float32);
  peft::quantize_layers(*model, config.method->base());
  return model;
}

std::unique_ptr<Module> frozen(std::unique_ptr<Module> model) {
  for (Parameter* parameter : model->parameters()) parameter->freeze();
  return model;
}

std::vector<bool> trained_virtual_stages(Module& stage, const Layout& layout, const RankGroups& groups) {
  const Pipeline pipeline{.stages = layout.pipeline_size, .chunks = layout.chunks()};
  std::vector<bool> trains(pipeline.virtual_stages());
  for (const auto& [slot, unit] : stage.slots_of<Unit>()) {
    if (std::ranges::any_of(unit->parameters(), is_trainable))
      trains[pipeline.virtual_stage_of(groups.pipeline().rank(), unit->chunk())] = true;
  }
  return trains;
}

Schedule schedule_for(const Layout& layout, const Pipeline& pipeline) {
  Schedule schedule = layout.schedule == PipelineSchedule::ZeroBubble ? zero_bubble(pipeline)
                                                                      : one_forward_one_backward(pipeline);
  check_schedule(schedule, pipeline);
  return schedule;
}

Engine::Engine(const RunConfig& config, std::unique_ptr<Module> model, const RankContext& context,
               std::vector<bool> trains)
    : config_(config),
      context_(context),
      model_(std::move(model)),
      plan_(make_gradient_plan(model_->parameters(), context.groups, config.plan_options(),
                               config.optimizer.is_distributed())),
      optimizer_(make_optimizer({*model_, plan_, config.optimizer_settings(), context})),
      report_(context.device.zeros(DType::Float32, 6)),
      loss_(report_.slice_rows({0, 1})),
      squared_norm_(report_.slice_rows({1, 2})),
      flags_(report_.slice_rows({2, 4})),
      out_of_range_(report_.slice_rows({4, 5})),
      z_loss_(report_.slice_rows({5, 6})),
      exact_(context.groups.exact_sums(out_of_range_)),
      pass_options_{.dtype = config.trainer.compute_type(),
                    .training = false,
                    .selective_recompute = config.trainer.recompute == RecomputeMode::Selective,
                    .exact = exact_.get(),
                    .context = context.groups.context_ranks(),
                    .matmul_precision = config.trainer.products()} {
  const std::unique_ptr<Architecture> architecture = config.model.make(context.groups);
  for (const Range layers : config.layers_of(context.groups.pipeline().rank()))
    carried_widths_.emplace_back(carried_width(*architecture, layers.begin),
                                 carried_width(*architecture, layers.end));
  require_like_experts(*model_, context);
  if (trains.empty())
    trains = any_rank(context.groups.pipeline(), context.device,
                      trained_virtual_stages(*model_, config.layout, context.groups));
  frozen_virtual_stages_ = static_cast<int>(std::find(trains.begin(), trains.end(), true) - trains.begin());
  if (config.trainer.precision == Precision::Float16) loss_scale_ = {config.optimizer.loss_scale.initial};
}

StepResult Engine::train_step(const GlobalBatch& batch, int64_t step, double learning_rate,
                              const std::function<StopFlags()>& own_flags) {
  // The loss is a sum over the global batch's scored tokens, divided by their count. The data-parallel
  // reduction takes a mean over ranks, so `loss_seed` is multiplied by the number of those ranks. In exact
  // mode that reduction is a sum, and the seed is the same in every layout.
  const auto scored = static_cast<double>(std::max<int64_t>(batch.counts.scored, 1));
  PassOptions options = pass_options_;
  options.training = true;
  options.dropout_key = RandomKey{static_cast<uint64_t>(config_.trainer.seed)}.derive("dropout").derive(step);
  const double scale = loss_scale_ ? loss_scale_->scale : 1;
  options.loss_seed =
      static_cast<float>(scale * (exact_ ? 1 : context_.groups.along(kTokenAxes).size()) / scored);
  if (exact_) exact_->loss_scale = scale;
  const ModelShape& shape = config_.model.shape();
  StepRouting routing{.control = routing_control_,
                      .copies = std::vector<double>(shape.layers * shape.experts)};
  if (shape.experts > 0) options.routing = &routing;
  std::optional<PairBatch> pairs;
  if (config_.dpo.is_on) {
    options.objective =
        &pairs.emplace(config_.dpo,
                       context_.device.is_dry() ? std::vector<PairReference>(batch.samples.size())
                                                : references_.of(*batch.dataset, batch.samples),
                       batch.counts.scored);
  }
  options.z_factor = config_.z_loss_factor;
  if (options.z_factor > 0) options.z_loss = context_.device.zeros(context_.groups.sum_type(), 1);
  const bool updates = batch.counts.scored > 0;

  const auto timed = [&](const char* name, auto work) {
    const Timed span(context_.device.timeline(), name);
    work();
  };
  timed("zero gradients", [&] { optimizer_->begin_step(batch.micro_batches); });
  timed("schedule", [&] { run_pipeline(batch, options); });
  // The z-loss is only reported, so its sum may pass the range of the loss's grid.
  if (options.z_loss) total_over_ranks(options.z_loss, z_loss_, {1});
  timed("model reductions", [&] { finalize_model_gradients(plan_, context_); });
  timed("optimizer reductions", [&] { optimizer_->reduce_gradients(static_cast<float>(scale)); });
  if (shape.experts > 0) {
    sum_over_ranks(routing, context_);
    balance_biases(routing, shape.experts, *model_, *optimizer_);
  }
  timed("gradient norm", [&] { optimizer_->measure_gradients(squared_norm_, out_of_range_); });
  if (updates) timed("update", [&] { optimizer_->update(squared_norm_, learning_rate); });

  if (own_flags) {
    const StopFlags own = own_flags();
    const std::array<float, 2> values{own.stop ? 1.F : 0, own.save ? 1.F : 0};
    context_.device.backend().write(values.data(), flags_);
    context_.groups.world().all_reduce(flags_).wait();
  }
  if (exact_) context_.groups.world().all_reduce(out_of_range_).wait();

  // The pool has about its full size by now, so memory that is still free can be spent on speed.
  pass_options_.keeps_packed_weights = config_.trainer.keep_packed_weights;

  // Every rank reads the same gradient norm, so all ranks skip an overflowed update together.
  const std::vector<float> report = context_.device.download(report_);
  StepResult result{.loss = report[0] / scored,
                    .gradient_norm = std::sqrt(report[1]),
                    .flags = {report[2] > 0, report[3] > 0}};
  if (options.z_loss) result.z_loss = report[5] / scored;
  if (pairs) {
    pairs->sum_over_ranks(context_);
    const PairTotals& totals = result.pairs.emplace(pairs->totals());
    result.loss = totals.mean(totals.loss);
  }
  const bool overflowed = !std::isfinite(result.gradient_norm);
  result.left_exact_range = report[4] > 0 && !overflowed;
  if (report[4] > 0) context_.device.run(kernel::Fill{.out = out_of_range_});
  if (shape.experts > 0 && !overflowed) result.routing = report_routing(routing, shape.experts, scored);
  if (updates && overflowed) optimizer_->update_was_skipped();
  if (loss_scale_) {
    result.loss_scale = scale;
    result.skipped = loss_scale_->record(overflowed, config_.optimizer.loss_scale) && overflowed;
  }
  return result;
}

double Engine::evaluate(const GlobalBatch& batch) {
  optimizer_->await_weights();
  run_pipeline(batch, pass_options_);
  return context_.device.download(loss_).front();
}

std::vector<ChosenAndRejected> Engine::log_probabilities(const GlobalBatch& batch) {
  PairBatch pairs(config_.dpo, std::vector<PairReference>(batch.samples.size()), batch.counts.scored);
  score(batch, pairs);
  return pairs.log_probabilities();
}

PairTotals Engine::evaluate_pairs(const GlobalBatch& batch) {
  PairBatch pairs(config_.dpo, references_.of(*batch.dataset, batch.samples), batch.counts.scored);
  score(batch, pairs);
  return pairs.totals();
}

void Engine::score(const GlobalBatch& batch, PairBatch& pairs) {
  PassOptions options = pass_options_;
  options.objective = &pairs;
  optimizer_->await_weights();
  run_pipeline(batch, options);
  pairs.sum_over_ranks(context_);
}

// Leaves the global batch's summed loss in `loss_`, on every rank.
void Engine::run_pipeline(const GlobalBatch& batch, const PassOptions& options) {
  const Tensor sum = exact_ ? context_.device.empty(DType::Float64, 1) : loss_;
  context_.device.run(kernel::Fill{.out = sum});
  const int64_t micro_batches = std::max(batch.most_micro_batches, std::ssize(batch.micro_batches));
  run_schedule(actions_for(pipeline_for(micro_batches, options.training)),
               {.stage = *model_,
                .micro_batches = batch.micro_batches,
                .options = options,
                .boundary_width = config_.model.shape().hidden_size,
                .loss = sum,
                .wrapper = wrapper_,
                .carried_widths = carried_widths_},
               context_);
  total_over_ranks(sum, loss_, exact::kLossGrid);
}

void Engine::total_over_ranks(const Tensor& terms, const Tensor& total, kernel::Grid grid) const {
  Device& device = context_.device;
  if (context_.groups.tensor().rank() != 0)
    device.run(kernel::Fill{.out = terms});  // they duplicate tensor rank 0's
  context_.groups.world().all_reduce(terms).wait();
  if (exact_)
    return device.run(
        kernel::RoundSums{.sums = terms, .out = total, .grid = grid, .out_of_range = out_of_range_});
  if (terms.address() != total.address()) device.run(kernel::Copy{terms, total});
}

Pipeline Engine::pipeline_for(int64_t micro_batches, bool training) const {
  Pipeline pipeline{.stages = config_.layout.pipeline_size, .chunks = config_.layout.chunks()};
  pipeline.micro_batches = static_cast<int>(round_up(micro_batches, pipeline.round()));
  pipeline.frozen_virtual_stages = training ? frozen_virtual_stages_ : pipeline.virtual_stages();
  return pipeline;
}

const Actions& Engine::actions_for(const Pipeline& pipeline) {
  const auto [entry, is_new] =
      checked_schedules_.try_emplace({pipeline.micro_batches, pipeline.frozen_virtual_stages});
  if (is_new) entry->second = schedule_for(config_.layout, pipeline)[context_.groups.pipeline().rank()];
  return entry->second;
}

}  // namespace braid
