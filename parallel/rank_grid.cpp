#include "parallel/rank_grid.h"

#include <fmt/core.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

namespace braid {

const char* name_of(Axis axis) {
  constexpr std::array kNames{"tensor",  "expert tensor",  "context", "expert",
                              "shard",   "expert shard",   "data",    "expert data",
                              "replica", "expert replica", "pipeline"};
  return kNames[static_cast<size_t>(axis)];
}

std::string Axes::name() const {
  if (*this == all()) return "world";
  std::vector<const char*> names;
  for (const Axis axis : kAxes) {
    if (contains(axis)) names.push_back(name_of(axis));
  }
  return fmt::format("{}", fmt::join(names, " x "));
}

// An expert's shards lie within the run of ranks that holds one replica of the other parameters, or within
// as few such runs as hold all experts.
RankGrid::RankGrid(const Sizes& sizes) : sizes_(), strides_() {
  const int tensor = sizes.tensor, stage = tensor * sizes.context * sizes.data;
  const int replica = sizes.shard > 0 ? tensor * sizes.shard : stage;
  const int expert_tensor = sizes.expert_tensor > 0 ? sizes.expert_tensor : tensor;
  const int experts = expert_tensor * sizes.expert, expert_replica = std::lcm(experts, replica);
  // An axis takes steps of `stride` ranks, within a run of `span`.
  const auto cut = [this](Axis axis, int stride, int span) {
    strides_[static_cast<size_t>(axis)] = stride;
    sizes_[static_cast<size_t>(axis)] = span / std::max(stride, 1);
  };
  cut(Axis::Tensor, 1, tensor);
  cut(Axis::Context, tensor, tensor * sizes.context);
  cut(Axis::Data, tensor * sizes.context, stage);
  cut(Axis::Shard, tensor, replica);
  cut(Axis::Replica, replica, stage);
  cut(Axis::ExpertTensor, 1, expert_tensor);
  cut(Axis::Expert, expert_tensor, experts);
  cut(Axis::ExpertData, experts, stage);
  cut(Axis::ExpertShard, experts, expert_replica);
  cut(Axis::ExpertReplica, expert_replica, stage);
  cut(Axis::Pipeline, stage, stage * sizes.pipeline);
}

int RankGrid::size(Axes axes) const {
  int ranks = 1;
  for (const Axis axis : kAxes) ranks *= axes.contains(axis) ? sizes_[static_cast<size_t>(axis)] : 1;
  return ranks;
}

int RankGrid::stride(Axis axis) const { return strides_[static_cast<size_t>(axis)]; }

std::vector<int> RankGrid::group(int rank, Axes axes) const {
  std::vector<int> ranks(size(axes), rank);
  int run = 1;  // how many neighbouring members share a coordinate on the current axis
  for (const Axis axis : kAxes) {
    if (!axes.contains(axis)) continue;
    for (int member = 0; member < std::ssize(ranks); ++member)
      ranks[member] += (member / run % size(axis) - coordinate(rank, axis)) * stride(axis);
    run *= size(axis);
  }
  return ranks;
}

int RankGrid::place(int rank, Axes axes) const {
  int place = 0;
  int run = 1;
  for (const Axis axis : kAxes) {
    if (!axes.contains(axis)) continue;
    place += coordinate(rank, axis) * run;
    run *= size(axis);
  }
  return place;
}

Axes RankGrid::simplified(Axes axes) const {
  const Axes both = Axes(Axis::Context).with(Axis::Data);
  const bool has_one_tensor_size = size(Axis::ExpertTensor) == size(Axis::Tensor);
  if (axes == Axis::ExpertTensor && has_one_tensor_size) return Axis::Tensor;
  if (axes == Axis::ExpertShard && size(Axis::ExpertReplica) == 1) axes = Axis::ExpertData;
  if (size(Axis::Expert) == 1 && has_one_tensor_size) {
    if (axes == Axis::ExpertReplica) return Axis::Replica;
    if (axes == Axis::ExpertShard) return Axis::Shard;
    if (axes == Axis::ExpertData) axes = both;
  }
  if (axes == Axis::Shard && size(Axis::Replica) == 1) axes = both;
  return axes == both && size(Axis::Context) == 1 ? Axis::Data : axes;
}

std::string RankGrid::describe() const {
  const int context = size(Axis::Context), expert = size(Axis::Expert);
  std::string text = fmt::format("tensor {} x {}data {} x pipeline {}", size(Axis::Tensor),
                                 context > 1 ? fmt::format("context {} x ", context) : "", size(Axis::Data),
                                 size(Axis::Pipeline));
  if (expert > 1) text += fmt::format(", experts over {} ranks", expert);
  if (size(Axis::ExpertTensor) != size(Axis::Tensor))
    text += fmt::format(", expert tensor {}", size(Axis::ExpertTensor));
  return text;
}

}  // namespace braid
