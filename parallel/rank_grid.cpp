#include "parallel/rank_grid.h"

#include <fmt/core.h>
#include <fmt/ranges.h>

namespace braid {

const char* name_of(Axis axis) {
  constexpr std::array kNames{"tensor", "context", "expert", "data", "expert data", "pipeline"};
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

RankGrid::RankGrid(const Sizes& sizes) {
  const auto [tensor, data, pipeline, context, expert] = sizes;
  sizes_ = {tensor, context, expert, data, context * data / expert, pipeline};
  strides_ = {1, tensor, tensor, tensor * context, tensor * expert, tensor * context * data};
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
  if (axes == Axis::ExpertData && size(Axis::Expert) == 1) axes = both;
  return axes == both && size(Axis::Context) == 1 ? Axis::Data : axes;
}

std::string RankGrid::describe() const {
  const int context = size(Axis::Context), expert = size(Axis::Expert);
  return fmt::format("tensor {} x {}data {} x pipeline {}{}", size(Axis::Tensor),
                     context > 1 ? fmt::format("context {} x ", context) : "", size(Axis::Data),
                     size(Axis::Pipeline), expert > 1 ? fmt::format(", experts over {} ranks", expert) : "");
}

}  // namespace braid
