// Where each rank stands: a grid with one axis for each kind of parallelism. A set of axes defines a group:
// the ranks that differ only on those axes.
#pragma once

#include <array>
#include <string>
#include <vector>

namespace braid {

// The axes, in Megatron's order, fastest first. parallel/placement.h says what each axis means for
// samples and parameters.
enum class Axis { Tensor, Data, Pipeline };
inline constexpr std::array kAxes{Axis::Tensor, Axis::Data, Axis::Pipeline};
inline constexpr std::array<const char*, kAxes.size()> kAxisNames{"tensor", "data", "pipeline"};

class Axes {
 public:
  constexpr Axes() = default;
  constexpr Axes(Axis axis) : bits_(1U << static_cast<unsigned>(axis)) {}
  static constexpr Axes all() { return Axes((1U << kAxes.size()) - 1); }

  constexpr bool empty() const { return bits_ == 0; }
  constexpr bool contains(Axes other) const { return other.without(*this).empty(); }
  constexpr Axes with(Axes other) const { return Axes(bits_ | other.bits_); }
  constexpr Axes without(Axes other) const { return Axes(bits_ & ~other.bits_); }
  constexpr bool operator==(const Axes&) const = default;

  std::string name() const;  // "data", "tensor x data", or for all axes "world"

 private:
  explicit constexpr Axes(unsigned bits) : bits_(bits) {}

  unsigned bits_ = 0;
};

class RankGrid {
 public:
  using Sizes = std::array<int, kAxes.size()>;

  explicit RankGrid(const Sizes& sizes) : sizes_(sizes) {}

  // The number of ranks in a group of these axes.
  int size(Axes axes = Axes::all()) const;
  // The distance between neighbouring ranks along the axis.
  int stride(Axis axis) const;
  // The ranks that differ from `rank` only on these axes, in rising order.
  std::vector<int> group(int rank, Axes axes) const;
  // The index of `rank` in `group(rank, axes)`.
  int place(int rank, Axes axes) const;

  std::string describe() const;  // "tensor 2 x data 1 x pipeline 4"

 private:
  int coordinate(int rank, Axis axis) const { return rank / stride(axis) % size(axis); }

  Sizes sizes_{};
};

}  // namespace braid
