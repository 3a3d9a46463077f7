// One rank's model and optimizer, and the training step that joins them.
#pragma once

#include "distopt/optimizer.h"
#include "megatron_core/module/module.h"
#include "megatron_core/support/timeline.h"
#include "parallel/pipeline/schedule.h"
#include "training/batches.h"
#include "training/run_config.h"

namespace braid {

// This rank's stage of the config's GPT, inside the wrappers that the config asks for, and with its method.
std::unique_ptr<Module> make_model(const RunConfig& config, const RankGroups& groups);
// For a model that is only evaluated: it then has no gradients and no optimizer state.
std::unique_ptr<Module> frozen(std::unique_ptr<Module> model);

struct StepResult {
  double loss = 0;           // the mean over the global batch's scored tokens
  double gradient_norm = 0;  // before clipping
};

// Every rank makes every call, and every rank gets the same results.
class Engine : Pinned {
 public:
  Engine(const RunConfig& config, std::unique_ptr<Module> model, const RankContext& context);

  Module& model() { return *model_; }
  const GradientPlan& plan() const { return plan_; }
  Optimizer& optimizer() { return *optimizer_; }

  // The parts of each step go on this timeline, until it is set to null again.
  void record_on(Timeline* timeline) { timeline_ = timeline; }

  // `step` counts from 1. The reduced gradients stay in place until the next call.
  StepResult train_step(const GlobalBatch& batch, int64_t step, double learning_rate);
  // The summed loss of the batch's scored tokens, without dropout.
  double evaluate(const GlobalBatch& batch);

 private:
  void run_pipeline(const GlobalBatch& batch, const PassOptions& options);
  const Actions& actions_for(int micro_batches, bool training);

  const RunConfig& config_;
  RankContext context_;
  std::unique_ptr<Module> model_;
  int frozen_stages_;
  GradientPlan plan_;
  std::unique_ptr<Optimizer> optimizer_;
  PassOptions pass_options_;
  Timeline* timeline_ = nullptr;
  std::map<std::pair<int, bool>, Actions> checked_schedules_;
  Tensor report_;  // all that the host reads of a step: the two scalars below
  Tensor loss_, squared_norm_;
};

}  // namespace braid
