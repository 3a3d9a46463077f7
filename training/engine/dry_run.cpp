#include "training/engine/dry_run.h"

#include <algorithm>

#include "parallel/comm/dry_transport.h"
#include "training/engine/engine.h"

namespace braid::plan {
namespace {

// Ends a dry run as soon as it needs too much memory.
struct TooLarge : std::exception {};

// Samples of the greatest length. Their tokens differ as far as the vocabulary allows, which is the worst
// case for a sparse gradient.
class LongestSamples final : public Dataset {
 public:
  explicit LongestSamples(const RunConfig& config)
      : length_(config.longest_sequence()),
        vocabulary_(config.model.shape().vocabulary_size),
        segments_(config.objective.chosen().sequences_per_sample()) {
    const VirtualPrompts prompts = config.prompts();
    slots_ = std::min(length_, prompts.tasks.empty() ? prompts.leading : prompts.tasks.back().slots().end);
  }

  int64_t size() const override { return INT32_MAX; }
  TokenCounts count(int64_t /*index*/) const override { return {segments_ * length_, segments_ * length_}; }
  Sample sample(int64_t index) const override {
    std::vector<int32_t> ids(length_);
    for (int64_t place = 0; place < length_; ++place)
      ids[place] = place < slots_
                       ? virtual_token(place)
                       : static_cast<int32_t>(vocabulary_ - 1 - (index * length_ + place) % vocabulary_);
    Sample sample = Sample::of(std::move(ids), std::vector<int32_t>(length_));
    if (segments_ == 1) return sample;
    const Sample answer = sample;
    for (const auto field : {&Sample::ids, &Sample::labels, &Sample::positions})
      std::ranges::copy(answer.*field, std::back_inserter(sample.*field));
    sample.segment_starts.push_back(static_cast<int32_t>(length_));
    return sample;
  }

 private:
  int64_t length_, vocabulary_, segments_, slots_;
};

// A rank that has a model and nothing else yet.
struct DryRank {
  DryRank(const RunConfig& config, int stage)
      : transport(make_dry_transport(
            stage * config.layout.grid().stride(Axis::Pipeline) + config.layout.tensor_size - 1,
            config.layout.ranks())),
        groups(*transport, config.layout, config.exact_split()),
        model(make_model(config, groups)) {}

  std::unique_ptr<Transport> transport;
  RankGroups groups;
  std::unique_ptr<Module> model;
};

PlannedReduction describe(const Reduction& reduction, const RankGroups& groups) {
  PlannedReduction planned{reduction.communicator(groups).group().name,
                           reduction.kind == Reduction::Kind::Mean && !groups.is_exact(),
                           reduction.owner == Reduction::Owner::Model ? "model" : "distopt",
                           reduction.communicator(groups).size(),
                           reduction.prescale,
                           reduction.postscale,
                           reduction.sparse};
  for (const LogicalTensor& tensor : logical_tensors(reduction.parameters))
    planned.parameters.push_back(tensor.name);
  return planned;
}

// Adds the rank's stage to the plan.
void run_stage(const RunConfig& config, DryRank& rank, const std::vector<bool>& trains,
               const Shortcuts& shortcuts, const OperationWatcher& watcher, Plan& plan) {
  double flops = 0;
  bool is_in_step = false;
  const auto watch = [&](kernel::Operation operation) {
    flops += kernel::work_of(operation).matrix_flops;
    if (is_in_step && watcher) watcher(operation);
  };
  Device device(make_dry_backend(watch, config.trainer.wants_gpu() ? kGpuTraits : BackendTraits()));
  Engine engine(config, std::move(rank.model), {device, rank.groups}, trains);
  const auto require_fit = [&] {
    if (device.pool().usage().peak > shortcuts.most_bytes) throw TooLarge();
  };
  require_fit();

  StagePlan& stage = plan.stages.emplace_back();
  for (const Parameter* parameter : engine.model().parameters()) stage.parameters += parameter->size();
  for (const Reduction& reduction : engine.plan())
    stage.reductions.push_back(describe(reduction, rank.groups));

  const auto since = [&](const Cost& earlier) {
    Cost cost{flops};
    for (const Axis axis : kReportedAxes)
      cost.bytes[static_cast<size_t>(axis)] = static_cast<double>(rank.groups.bytes_sent(axis));
    cost.add(earlier, -1);
    return cost;
  };
  const Cost start = since({});
  engine.wrap_actions([&](const Action& action, const std::function<void()>& run) {
    const Cost before = since({});
    run();
    require_fit();
    if (action.micro_batch == 0) stage.actions[{action.kind, action.chunk}] = since(before);
  });

  const TrainerConfig& trainer = config.trainer;
  const int64_t round = trainer.micro_batch_size * config.layout.sample_shares();
  const int64_t all = trainer.global_batch_size / round;
  plan.pipeline = engine.pipeline_for(all, true);
  const int64_t few = int64_t{2} * plan.pipeline.stages;
  const int64_t count = shortcuts.few_micro_batches ? std::min(all, few) : all;
  is_in_step = true;
  engine.train_step(
      load_batch(LongestSamples(config), {0, count * round}, trainer.micro_batch_size, rank.groups), 1, 0);
  engine.optimizer().await_weights();
  stage.step = since(start);
  stage.step.add(stage.micro_batch(), static_cast<double>(all - count));
  stage.memory = device.pool().usage();
  require_fit();
}

}  // namespace

void Cost::add(const Cost& other, double times) {
  flops += times * other.flops;
  for (size_t axis = 0; axis < bytes.size(); ++axis) bytes[axis] += times * other.bytes[axis];
}

Cost StagePlan::micro_batch() const {
  Cost sum;
  for (const auto& [action, cost] : actions) sum.add(cost);
  return sum;
}

int64_t Plan::peak_bytes() const {
  return std::ranges::max(stages, {}, [](const StagePlan& stage) { return stage.memory.peak; }).memory.peak;
}

std::optional<Plan> dry_run(const RunConfig& config, const Shortcuts& shortcuts,
                            const OperationWatcher& watcher) {
  std::deque<DryRank> ranks;
  std::vector<bool> trains(static_cast<size_t>(config.layout.pipeline_size) * config.layout.chunks());
  for (int stage = 0; stage < config.layout.pipeline_size; ++stage) {
    DryRank& rank = ranks.emplace_back(config, stage);
    const std::vector<bool> own = trained_virtual_stages(*rank.model, config.layout, rank.groups);
    for (size_t index = 0; index < own.size(); ++index) trains[index] = trains[index] || own[index];
  }
  Plan plan;
  try {
    for (DryRank& rank : ranks) run_stage(config, rank, trains, shortcuts, watcher, plan);
  } catch (const TooLarge&) {
    return std::nullopt;
  }
  return plan;
}

}  // namespace braid::plan
