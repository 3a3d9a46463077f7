#include "parallel/rank_grid.h"

#include <fmt/core.h>

#include <numeric>

namespace braid {

int RankGrid::stride(size_t axis) const {
  return std::accumulate(sizes_.begin(), sizes_.begin() + axis, 1, std::multiplies<>());
}

std::vector<int> RankGrid::line(int rank, Axis axis) const {
  const int step = stride(static_cast<size_t>(axis));
  const int first = rank - rank / step % size(axis) * step;
  std::vector<int> ranks(size(axis));
  for (int place = 0; place < size(axis); ++place) ranks[place] = first + place * step;
  return ranks;
}

std::string RankGrid::describe() const {
  std::string text;
  for (size_t axis = 0; axis < sizes_.size(); ++axis) {
    text += fmt::format("{}{} {}", axis > 0 ? " x " : "", kAxisNames[axis], sizes_[axis]);
  }
  return text;
}

}  // namespace braid
