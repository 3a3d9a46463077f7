#include "parallel/rank_grid.h"

#include <fmt/core.h>
#include <fmt/ranges.h>

#include <numeric>

namespace braid {

std::string Axes::name() const {
  if (*this == all()) return "world";
  std::vector<const char*> names;
  for (const Axis axis : kAxes) {
    if (contains(axis)) names.push_back(kAxisNames[static_cast<size_t>(axis)]);
  }
  return fmt::format("{}", fmt::join(names, " x "));
}

int RankGrid::size(Axes axes) const {
  int ranks = 1;
  for (const Axis axis : kAxes) ranks *= axes.contains(axis) ? sizes_[static_cast<size_t>(axis)] : 1;
  return ranks;
}

int RankGrid::stride(Axis axis) const {
  return std::accumulate(sizes_.begin(), sizes_.begin() + static_cast<int>(axis), 1, std::multiplies<>());
}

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

std::string RankGrid::describe() const {
  std::string text;
  for (size_t axis = 0; axis < sizes_.size(); ++axis) {
    text += fmt::format("{}{} {}", axis > 0 ? " x " : "", kAxisNames[axis], sizes_[axis]);
  }
  return text;
}

}  // namespace braid
