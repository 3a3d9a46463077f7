#include "parallel/rank_context.h"

#include <algorithm>

#include "megatron_core/autograd/exact.h"

namespace braid {

RankGroups::RankGroups(Transport& transport, const Layout& layout, std::optional<int64_t> exact_split)
    : grid_(layout.grid()),
      rank_(transport.rank()),
      sequence_parallel_(layout.sequence_parallel),
      exact_split_(exact_split) {
  require(exact_split.value_or(0) % layout.tensor_size == 0,
          "{} tensor ranks would cut the leaves of exact sums", layout.tensor_size);
  require(grid_.size() == transport.size(), "a grid of {} ranks cannot run on {}", grid_.size(),
          transport.size());
  const auto join = [&](Axes axes, const GroupSpec& group) {
    groups_.push_back({axes, std::make_unique<MeteredCommunicator>(transport, group)});
    return groups_.back().communicator.get();
  };
  std::vector<Axes> wanted{Axes::all()};
  wanted.insert(wanted.end(), kAxes.begin(), kAxes.end());
  wanted.insert(wanted.end(), {kSampleAxes, kAveragingAxes, kShardingAxes});
  for (const Axes axes : wanted) {
    if (std::ranges::count(groups_, axes, &Group::axes) == 0)
      join(axes, {axes.name(), grid_.group(rank_, axes), axes.contains(Axis::Pipeline),
                  axes == Axes(Axis::Tensor)});
  }
  const std::vector<int> stages = grid_.group(rank_, Axis::Pipeline);
  pipeline_backward_ = join(Axis::Pipeline, {"backward pipeline", stages});
  const bool is_an_end = is_first_stage() != is_last_stage();
  embedding_ =
      join(Axis::Pipeline,
           {"embedding", is_an_end ? std::vector{stages.front(), stages.back()} : std::vector{rank_}, false});
}

Communicator& RankGroups::along(Axes axes) const {
  const auto found = std::ranges::find(groups_, axes, &Group::axes);
  if (found == groups_.end()) defect("the ranks have no {} group", axes.name());
  return *found->communicator;
}

std::unique_ptr<ExactSums> RankGroups::exact_sums(const Tensor& out_of_range) const {
  if (!exact_split_) return nullptr;
  const auto sum = [this](const Tensor& terms, const std::function<void()>& meanwhile) {
    Transfer transfer = tensor().all_reduce(terms);
    meanwhile();
    transfer.wait();
  };
  return std::make_unique<ExactSums>(ExactSums{*exact_split_, tensor_share(), sum, out_of_range});
}

int64_t RankGroups::bytes_sent(Axis axis) const {
  const auto is_slower = [&](Axes axes) {
    return std::ranges::any_of(kAxes, [&](Axis other) { return other > axis && axes.contains(other); });
  };
  int64_t bytes = 0;
  for (const auto& [axes, communicator] : groups_) {
    if (axes != Axes::all() && axes.contains(axis) && !is_slower(axes)) bytes += communicator->bytes_sent();
  }
  return bytes;
}

void RankGroups::record_on(Timeline* timeline) const {
  for (const Group& group : groups_) group.communicator->record_on(timeline);
}

Range RankGroups::resident_rows(int64_t rows) const {
  return sequence_parallel_ ? even_part(rows, tensor().size(), tensor().rank()) : Range{0, rows};
}

bool RankGroups::is_primary_for(const ParameterSpec& spec) const {
  const Placement placement = placement_of(spec);
  return grid_.place(rank_, placement.replicated_over().without(placement.sharded_over)) == 0 &&
         (spec.tie_group.empty() || embedding().rank() == 0);
}

void RankContext::record_on(Timeline* timeline) const {
  device.record_on(timeline);
  groups.record_on(timeline);
}

void RankContext::barrier() const {
  const Tensor token = device.zeros(DType::Float32, 1);
  groups.world().all_reduce(token).wait();
  device.backend().synchronize();
}

}  // namespace braid
