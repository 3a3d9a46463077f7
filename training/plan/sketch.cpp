#include "training/plan/sketch.h"

#include <algorithm>

namespace braid::plan {
namespace {

using Kind = Action::Kind;

double& bytes_in(Cost& cost, Axis group) { return cost.group_bytes[static_cast<size_t>(group)]; }

// The share of a tensor that a rank sends when it is gathered, scattered or traded among these ranks.
double share_sent(int ranks) { return 1 - 1.0 / ranks; }

// The expert ranks with which units are measured: the fewest that the layout's own number is a multiple of.
int measured_expert_size(int size) {
  int factor = std::min(size, 2);
  while (size % factor != 0) ++factor;
  return factor;
}

// One stage's plan, while units are added to it.
class StageSketch {
 public:
  StageSketch(const RunConfig& config, StagePlan& plan)
      : grid_(config.layout.grid()),
        sharding_(config.optimizer.sharding()),
        samples_(static_cast<double>(config.trainer.micro_batch_size)),
        defers_(config.layout.schedule == PipelineSchedule::ZeroBubble),
        plan_(plan),
        kept_(config.layout.chunks()),
        whole_(kept_.size()) {}

  void add(const UnitPlan& unit, int chunk) {
    const auto of_micro_batch = [&](const Cost& measured) {
      Cost cost;
      cost.add(measured, samples_);
      bytes_in(cost, Axis::Expert) *= share_sent(grid_.size(Axis::Expert));
      return cost;
    };
    Cost forward = of_micro_batch(unit.forward), backward = of_micro_batch(unit.backward), weights;
    if (defers_) {
      weights = of_micro_batch(unit.weight_gradients);
      backward.add(weights, -1);
    }
    double& whole = whole_[chunk].emplace_back();
    for (const bool of_experts : {false, true}) {
      const Axis shards = of_experts ? Axis::ExpertShard : Axis::Shard;
      const Axis copies = of_experts ? Axis::ExpertReplica : Axis::Replica;
      const double held = of_experts ? 1.0 / grid_.size(Axis::Expert) : 1, ranks = grid_.size(shards);
      const UnitPlan::Storage& storage = of_experts ? unit.experts : unit.dense;
      const auto kept = [&](Sharding level) { return held / (sharding_ >= level ? ranks : 1); };
      fixed_ += storage.weights * kept(Sharding::Weights) + storage.gradients * kept(Sharding::Gradients) +
                storage.state * kept(Sharding::State);
      if (sharding_ >= Sharding::Gradients) whole += held * storage.gradients;
      if (sharding_ >= Sharding::Weights) whole += held * storage.weights;
      const double sent = held * share_sent(grid_.size(shards));
      bytes_in(sharding_ < Sharding::Gradients ? ends_
               : defers_                       ? weights
                                               : backward,
               shards) += sent * storage.gradients;
      bytes_in(ends_, copies) += 2 * share_sent(grid_.size(copies)) * storage.gradients * held / ranks;
      ends_.memory_traffic += (2 * storage.state + storage.weights + 3 * storage.gradients) * held / ranks;
      if (sharding_ == Sharding::Weights) {
        for (Cost* pass : {&forward, &backward}) bytes_in(*pass, shards) += sent * storage.weights;
      } else if (storage.gradients > 0) {
        bytes_in(ends_, shards) += sent * storage.weights;
      }
    }
    plan_.actions[{Kind::Forward, chunk}].add(forward);
    plan_.actions[{Kind::InputBackward, chunk}].add(backward);
    plan_.actions[{Kind::WeightBackward, chunk}].add(weights);
    kept_[chunk] += unit.kept_bytes * samples_;
  }

  // A weight gradient that is put off holds its operands, whatever is recomputed. They take at least this
  // share of what selective recompute keeps of the layer.
  void add_operands(const UnitPlan& selective) {
    constexpr double kShare = 0.75;
    operands_ += kShare * selective.kept_bytes * samples_;
  }

  void finish(const Pipeline& pipeline, int stage, double message_bytes) {
    for (int chunk = 0; chunk < pipeline.chunks && pipeline.stages > 1; ++chunk) {
      for (const Kind kind : {Kind::ReceiveActivation, Kind::ReceiveGradient})
        plan_.actions[{kind, chunk}] = {};
      for (const Kind kind : {Kind::SendActivation, Kind::SendGradient})
        bytes_in(plan_.actions[{kind, chunk}], Axis::Pipeline) = message_bytes;
    }
    plan_.step = ends_;
    plan_.step.add(plan_.micro_batch(), pipeline.micro_batches);
    double peak = fixed_ + most_in_use();
    const int passes = std::min(pipeline.warm_up(stage) + 1, pipeline.micro_batches * pipeline.chunks);
    for (int pass = 0; pass < passes; ++pass) peak += kept_[pass / pipeline.stages % pipeline.chunks];
    const int put_off = std::min(stage, pipeline.micro_batches * pipeline.chunks - passes);
    peak += put_off * operands_ / pipeline.chunks;
    plan_.memory.peak = static_cast<int64_t>(peak);
  }

 private:
  // Under FSDP a unit runs with its whole weights and gradients, while the next unit's weights arrive and the
  // previous unit's gradients leave. Those two count as a chunk's third largest unit.
  double most_in_use() {
    double most = 0;
    for (std::vector<double>& units : whole_) {
      units.resize(std::max<size_t>(units.size(), 3));
      std::ranges::sort(units, std::greater<>());
      most = std::max(most, units[0] + units[2]);
    }
    return most;
  }

  RankGrid grid_;
  Sharding sharding_;
  double samples_;
  bool defers_;
  StagePlan& plan_;
  Cost ends_;                 // what a step costs beside its micro-batches
  double fixed_ = 0;          // bytes of weights, gradients and state
  double operands_ = 0;       // bytes that a micro-batch leaves in all chunks, for weight gradients
  std::vector<double> kept_;  // bytes that a micro-batch leaves in each chunk, for its backward pass
  std::vector<std::vector<double>> whole_;  // for each chunk, the bytes that FSDP gathers for each unit
};

}  // namespace

// The units are scaled to one rank with all experts, which sends all of its tokens' copies away.
const std::vector<UnitPlan>& Sketcher::units_for(const RunConfig& config, RecomputeMode mode) {
  const Layout& layout = config.layout;
  const int expert_tensor = layout.expert_tensor_size.value_or(layout.tensor_size);
  const auto [entry, is_new] = measured_.try_emplace(
      {layout.tensor_size, expert_tensor, layout.context_size, layout.expert_size > 1, mode});
  if (!is_new) return entry->second;
  RunConfig alone = config;
  const int experts = measured_expert_size(layout.expert_size);
  alone.layout = {.devices = layout.tensor_size * layout.context_size * experts,
                  .tensor_size = layout.tensor_size,
                  .sequence_parallel = layout.sequence_parallel,
                  .context_size = layout.context_size,
                  .expert_size = experts,
                  .expert_tensor_size = expert_tensor};
  alone.optimizer.fsdp = false;
  alone.trainer.recompute = mode;
  alone.trainer.recomputed_layers.reset();
  entry->second = measure_units(alone);
  for (UnitPlan& unit : entry->second) {
    for (double* bytes : {&unit.experts.weights, &unit.experts.gradients, &unit.experts.state})
      *bytes *= experts;
    if (experts == 1) continue;
    for (Cost* cost : {&unit.forward, &unit.backward}) bytes_in(*cost, Axis::Expert) /= share_sent(experts);
  }
  return entry->second;
}

Plan Sketcher::sketch(const RunConfig& config) {
  const Layout& layout = config.layout;
  const TrainerConfig& trainer = config.trainer;
  Plan plan{.pipeline = {.stages = layout.pipeline_size, .chunks = layout.chunks()}};
  Pipeline& pipeline = plan.pipeline;
  pipeline.micro_batches = static_cast<int>(round_up(
      trainer.global_batch_size / trainer.micro_batch_size / layout.sample_shares(), pipeline.round()));
  const std::vector<UnitPlan>& units =
      units_for(config, trainer.recomputes_selectively() ? RecomputeMode::Selective : trainer.recompute);
  const std::vector<UnitPlan>& recomputed =
      trainer.recomputed_of(1) > 0 ? units_for(config, RecomputeMode::Full) : units;
  const std::vector<Range> layers =
      config.model.stage_layers(pipeline.virtual_stages(), config.longest_sequence());
  const double message_bytes =
      static_cast<double>(trainer.micro_batch_size * config.longest_sequence() *
                          config.model.shape().hidden_size * size_of(trainer.compute_type())) /
      (layout.context_size * (layout.sequence_parallel ? layout.tensor_size : 1));
  const bool puts_off = layout.schedule == PipelineSchedule::ZeroBubble && !config.method;
  const std::vector<UnitPlan>* selective = puts_off ? &units_for(config, RecomputeMode::Selective) : nullptr;
  plan.stages.resize(pipeline.stages);
  for (int stage = 0; stage < pipeline.stages; ++stage) {
    StageSketch sketch(config, plan.stages[stage]);
    if (stage == 0) sketch.add(units.front(), 0);
    int64_t left = trainer.recomputed_of(config.model.shape().layers);
    for (int chunk = 0; chunk < pipeline.chunks; ++chunk) {
      const Range own = layers[pipeline.virtual_stage_of(stage, chunk)];
      sketch.add({}, chunk);  // a chunk without layers has its actions too
      for (int64_t layer = own.begin; layer < own.end; ++layer) {
        sketch.add((left-- > 0 ? recomputed : units)[layer + 1], chunk);
        if (selective != nullptr) sketch.add_operands((*selective)[layer + 1]);
      }
    }
    if (stage + 1 == pipeline.stages) sketch.add(units.back(), pipeline.chunks - 1);
    sketch.finish(pipeline, stage, message_bytes);
  }
  return plan;
}

}  // namespace braid::plan
