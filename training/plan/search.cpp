#include "training/plan/search.h"

#include <algorithm>
#include <queue>
#include <ranges>
#include <set>

#include "training/plan/layouts.h"
#include "training/plan/sketch.h"

namespace braid::plan {
namespace {

constexpr size_t kMostCandidates = 10;
// A longer step is judged by its first rounds of micro-batches, which already fill the pipeline.
constexpr int64_t kMostLayerPasses = 2048;

// One way to run a layout, with what is known so far of its time.
struct Trial {
  enum class Known { Little, Bound, Estimate };

  size_t layout = 0;
  int64_t micro_batch = 1;
  std::optional<FsdpStrategy> fsdp;
  int64_t recompute = 0;  // 0: none; 1: selective; from 2 on, that many layers less one
  Known known = Known::Little;
  double seconds = 0;

  // Of equally fast trials, the plainer comes first.
  auto order() const { return std::tuple(seconds, layout, fsdp, -micro_batch); }
  bool operator>(const Trial& other) const { return order() > other.order(); }
};

// A best-first search. Each trial waits in a queue under a time that it cannot beat, and is looked at more
// closely only when it comes first: its memory is sketched, then its schedule is played, and last it gets a
// dry run. So a trial is passed over for a slower one only if it does not fit.
class Search {
 public:
  Search(const RunConfig& config, const Cluster& cluster)
      : config_(config), cluster_(cluster), layouts_(layouts_for(config, cluster)) {
    config_.optimizer.distributed = true;
    config_.optimizer.shard_size.reset();
    config_.trainer.recomputes_uniformly = false;
    const TrainerConfig& trainer = config.trainer;
    for (size_t index = 0; index < layouts_.size(); ++index) {
      const Layout& layout = layouts_[index];
      const int64_t round =
          int64_t{layout.sample_shares()} * (layout.chunks() > 1 ? layout.pipeline_size : 1);
      for (const int64_t micro_batch : std::set<int64_t>{1, 2, 4, 8, trainer.micro_batch_size}) {
        if (trainer.global_batch_size % (round * micro_batch) == 0) add_trials({index, micro_batch});
      }
    }
    if (queue_.empty()) {
      refuse("no layout of {} devices divides a global batch of {}; raise model.global_batch_size",
             cluster.devices, trainer.global_batch_size);
    }
  }

  std::vector<Candidate> run(Console& console) {
    while (!queue_.empty() && found_.size() < kMostCandidates) {
      const Trial trial = queue_.top();
      queue_.pop();
      if (settled_.contains({trial.layout, trial.fsdp})) continue;
      if (trial.known == Trial::Known::Estimate)
        console.progress_bar("searching", static_cast<double>(found_.size()) / kMostCandidates);
      look_closer(trial);
    }
    std::ranges::stable_sort(found_, {}, &Candidate::step_seconds);
    return found_;
  }

 private:
  void set_to(const Trial& trial) {
    config_.layout = layouts_[trial.layout];
    config_.optimizer.fsdp = trial.fsdp.has_value();
    config_.optimizer.fsdp_strategy = trial.fsdp.value_or(FsdpStrategy::Full);
    config_.layout.shard_size = config_.optimizer.shard_size_in(config_.layout);
    TrainerConfig& trainer = config_.trainer;
    trainer.micro_batch_size = trial.micro_batch;
    trainer.recompute = trial.recompute == 0   ? RecomputeMode::None
                        : trial.recompute == 1 ? RecomputeMode::Selective
                                               : RecomputeMode::Full;
    const bool is_partial = trial.recompute > 1 && trial.recompute < most_recompute(trial);
    trainer.recomputed_layers = is_partial ? std::optional(trial.recompute - 1) : std::nullopt;
  }

  int64_t most_recompute(const Trial& trial) {
    const auto [entry, is_new] = most_layers_.try_emplace(trial.layout);
    if (is_new) {
      config_.layout = layouts_[trial.layout];
      entry->second = config_.most_layers_of_a_stage();
    }
    return entry->second + 1;
  }

  Plan sketch(const Trial& trial) {
    set_to(trial);
    return sketcher_.sketch(config_);
  }

  // Sharding and recompute only add to the time that the passes take without them.
  void add_trials(Trial trial) {
    Plan passes = sketch(trial);
    for (StagePlan& stage : passes.stages) {
      stage.step = {};
      stage.step.add(stage.micro_batch(), passes.pipeline.micro_batches);
    }
    const Layout& layout = layouts_[trial.layout];
    trial.seconds = least_step_seconds(passes, layout, cluster_);
    queue_.push(trial);
    const int replicas = layout.grid().size(kTokenAxes), on_node = layout.devices / layout.tensor_size;
    for (const FsdpStrategy strategy : {FsdpStrategy::Gradients, FsdpStrategy::Full, FsdpStrategy::Hybrid}) {
      trial.fsdp = strategy;
      if (strategy == FsdpStrategy::Hybrid ? on_node > 1 && on_node < replicas : replicas > 1)
        queue_.push(trial);
    }
  }

  // Most of what a sketch left out of the last misfit with the same passes. That is what a layer needs for a
  // moment, which depends little on the pipeline.
  int64_t& omitted_by(const Trial& trial) {
    const Layout& layout = layouts_[trial.layout];
    return omitted_[{layout.tensor_size, layout.context_size, layout.expert_size, layout.expert_tensor_size,
                     layout.schedule, trial.fsdp, trial.micro_batch, trial.recompute > 1}];
  }

  void look_closer(Trial trial) {
    if (trial.known == Trial::Known::Little) return add_with_least_recompute(trial);
    if (trial.known == Trial::Known::Bound) {
      const Plan plan = sketch(trial);
      trial.seconds = estimate_step_seconds(plan, config_.layout, cluster_);
      trial.known = Trial::Known::Estimate;
      return queue_.push(trial);
    }
    const int64_t sketched = sketch(trial).peak_bytes();
    if (sketched + omitted_by(trial) > cluster_.memory_bytes()) return add_with_least_recompute(trial);
    // A few micro-batches show most misfits, and all of them may take a little more memory.
    std::optional<Plan> plan = dry_run(config_, {.few_micro_batches = true});
    const int64_t peak = plan ? plan->peak_bytes() : INT64_MAX;
    if (peak > cluster_.memory_bytes()) {
      omitted_by(trial) = (peak - sketched) / 10 * 9;
      plan.reset();
    } else if (plan && plan->pipeline.micro_batches * config_.model.shape().layers <= kMostLayerPasses) {
      plan = dry_run(config_, {cluster_.memory_bytes()});
    }
    if (plan) {
      found_.push_back({config_, plan->peak_bytes(), estimate_step_seconds(*plan, config_.layout, cluster_)});
      settled_.emplace(trial.layout, trial.fsdp);
    } else if (trial.recompute++ < most_recompute(trial)) {
      add_with_least_recompute(trial);
    }
  }

  // Queues the trial with the least recompute, from its own on, under which its sketch fits.
  void add_with_least_recompute(Trial trial) {
    const auto is_too_large = [&](int64_t recompute) {
      Trial other = trial;
      other.recompute = recompute;
      return sketch(other).peak_bytes() + omitted_by(other) > cluster_.memory_bytes();
    };
    const int64_t most = most_recompute(trial);
    if (is_too_large(most)) return;
    trial.recompute =
        *std::ranges::partition_point(std::views::iota(trial.recompute, most + 1), is_too_large);
    const Plan plan = sketch(trial);
    trial.seconds = least_step_seconds(plan, config_.layout, cluster_);
    trial.known = Trial::Known::Bound;
    queue_.push(trial);
  }

  RunConfig config_;  // that of the trial which was last set
  const Cluster& cluster_;
  std::vector<Layout> layouts_;
  Sketcher sketcher_;
  std::map<size_t, int64_t> most_layers_;  // of any stage, by layout
  std::priority_queue<Trial, std::vector<Trial>, std::greater<>> queue_;
  std::set<std::pair<size_t, std::optional<FsdpStrategy>>> settled_;  // those in `found_`
  std::vector<Candidate> found_;
  std::map<std::tuple<int, int, int, std::optional<int>, PipelineSchedule, std::optional<FsdpStrategy>,
                      int64_t, bool>,
           int64_t>
      omitted_;
};

}  // namespace

std::vector<std::string> Candidate::overrides() const {
  const Layout& layout = config.layout;
  const auto or_null = [](const auto& number) { return number ? std::to_string(*number) : "null"; };
  return {
      fmt::format("trainer.num_nodes={}", layout.nodes),
      fmt::format("trainer.devices={}", layout.devices),
      fmt::format("model.tensor_model_parallel_size={}", layout.tensor_size),
      fmt::format("model.sequence_parallel={}", layout.sequence_parallel),
      fmt::format("model.context_parallel_size={}", layout.context_size),
      fmt::format("model.expert_model_parallel_size={}", layout.expert_size),
      fmt::format("model.expert_tensor_parallel_size={}", or_null(layout.expert_tensor_size)),
      fmt::format("model.pipeline_model_parallel_size={}", layout.pipeline_size),
      fmt::format("model.virtual_pipeline_model_parallel_size={}",
                  layout.chunks() > 1 ? std::to_string(layout.chunks()) : "null"),
      fmt::format("model.pipeline_schedule={}",
                  layout.schedule == PipelineSchedule::ZeroBubble ? "zero_bubble" : "1f1b"),
      "model.optim.distributed=true",
      fmt::format("model.fsdp={}", config.optimizer.fsdp),
      fmt::format("model.fsdp_sharding_strategy={}", name_of(config.optimizer.fsdp_strategy)),
      "model.fsdp_shard_size=null",
      fmt::format("model.micro_batch_size={}", config.trainer.micro_batch_size),
      fmt::format("model.activations_checkpoint_granularity={}", name_of(config.trainer.recompute)),
      "model.activations_checkpoint_method=null",
      fmt::format("model.activations_checkpoint_num_layers={}", or_null(config.trainer.recomputed_layers))};
}

std::vector<Candidate> search(const RunConfig& config, const Cluster& cluster, Console& console) {
  std::vector<Candidate> found = Search(config, cluster).run(console);
  if (found.empty())
    refuse("no layout of {} devices fits in {} GB each; try more devices or shorter sequences",
           cluster.devices, cluster.memory_gb);
  return found;
}

}  // namespace braid::plan
