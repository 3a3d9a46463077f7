#include "training/plan/step_time.h"

#include <algorithm>

#include "parallel/pipeline/play.h"

namespace braid::plan {
namespace {

// A device's other speeds are taken to be in proportion to that of its GEMMs.
constexpr double kAttentionSlowdown = 2;
constexpr double kFlopsInAByte = 240;  // the FLOPs of a GEMM that take as long as one byte of memory traffic

// The time of any cost in one layout.
class StepClock {
 public:
  StepClock(const Layout& layout, const Cluster& cluster) : tflops_(cluster.tflops) {
    const RankGrid grid = layout.grid();
    for (const Axis axis : kAxes) {
      const double ranks = grid.size(axis);
      const int stride = grid.stride(axis), span = stride * grid.size(axis);
      const int fitting = layout.devices / stride;
      const double on_node = layout.devices % span == 0 ? ranks : std::clamp<double>(fitting, 1, ranks - 1);
      // An all-to-all sends each member its part. A ring leaves a node once, through the ports of all of its
      // members there. A stage's messages go at the speed of the slowest hop.
      double leaving = 1 / on_node;
      if (axis == Axis::Context || axis == Axis::Expert)
        leaving = (ranks - on_node) / std::max(1.0, ranks - 1);
      if (axis == Axis::Pipeline) leaving = 1;
      if (on_node == ranks || layout.nodes == 1) leaving = 0;
      seconds_per_byte_[static_cast<size_t>(axis)] =
          std::max(1 / cluster.link_gb_s, leaving / cluster.network_gb_s) / 1e9;
    }
  }

  double working(const Cost& cost) const {
    const double flops = cost.flops + cost.detour_flops + (kAttentionSlowdown - 1) * cost.attention_flops +
                         kFlopsInAByte * cost.memory_traffic;
    return flops / 1e12 / tflops_ +
           sending(cost, {Axis::Tensor, Axis::ExpertTensor, Axis::Context, Axis::Expert, Axis::Pipeline});
  }
  double sharing(const Cost& cost) const { return sending(cost, {Axis::Shard, Axis::ExpertShard}); }
  double of_action(const Cost& cost) const { return std::max(working(cost), sharing(cost)); }

  // The time outside the schedule, on the slowest stage.
  double exposed(const Plan& plan) const {
    double most = 0;
    for (const StagePlan& stage : plan.stages) {
      const Cost micro_batch = stage.micro_batch();
      Cost ends = stage.step;
      ends.add(micro_batch, -plan.pipeline.micro_batches);
      most = std::max(most, std::max(0.0, sharing(ends) - working(micro_batch)) + working(ends) +
                                sending(ends, {Axis::Replica, Axis::ExpertReplica}));
    }
    return most;
  }

 private:
  double sending(const Cost& cost, std::initializer_list<Axis> axes) const {
    double seconds = 0;
    for (const Axis axis : axes)
      seconds += cost.group_bytes[static_cast<size_t>(axis)] * seconds_per_byte_[static_cast<size_t>(axis)];
    return seconds;
  }

  double tflops_;
  std::array<double, kAxes.size()> seconds_per_byte_{};
};

}  // namespace

double estimate_step_seconds(const Plan& plan, const Layout& layout, const Cluster& cluster) {
  const StepClock clock(layout, cluster);
  std::vector<std::map<std::pair<Action::Kind, int>, double>> seconds(plan.stages.size());
  for (size_t stage = 0; stage < seconds.size(); ++stage) {
    for (const auto& [action, cost] : plan.stages[stage].actions)
      seconds[stage][action] = clock.of_action(cost);
  }
  const Schedule schedule = layout.schedule == PipelineSchedule::ZeroBubble
                                ? zero_bubble(plan.pipeline)
                                : one_forward_one_backward(plan.pipeline);
  const auto time_of = [&](int stage, const Action& action) {
    return seconds[stage].at({action.kind, action.chunk});
  };
  return play(schedule, time_of).length + clock.exposed(plan);
}

// A stage cannot begin before the first micro-batch has reached it. Unless it has weight gradients left for
// the end, its last gradient must then travel back to the first stage.
double least_step_seconds(const Plan& plan, const Layout& layout, const Cluster& cluster) {
  using enum Action::Kind;
  const StepClock clock(layout, cluster);
  const bool drains = layout.schedule != PipelineSchedule::ZeroBubble;
  double idle = 0, longest = 0;
  for (const StagePlan& stage : plan.stages) {
    double busy = 0, passing = 0;
    for (const auto& [action, cost] : stage.actions) {
      const auto [kind, chunk] = action;
      if (kind > WeightBackward) continue;
      const double seconds = clock.of_action(cost);
      busy += seconds;
      if (chunk == 0 && (drains || kind == Forward)) passing += seconds;
    }
    longest = std::max(longest, idle + busy * plan.pipeline.micro_batches);
    idle += passing;
  }
  return longest + clock.exposed(plan);
}

}  // namespace braid::plan
