// Where each rank stands: a grid with one axis for each kind of parallelism. A set of axes defines a group:
// the ranks that differ only on those axes.
#pragma once

#include <array>
#include <string>
#include <vector>

namespace braid {

// The axes, in Megatron's order, fastest first. parallel/placement.h says what each axis means for samples
// and parameters. A stage's ranks are cut in several ways, and a set of axes uses one of them:
//
//   Tensor x Context x Data                                 for tokens
//   Tensor x Shard x Replica                                for parameters; only hybrid FSDP has replicas
//   ExpertTensor x Expert x ExpertData                      for experts
//   ExpertTensor x Expert x ExpertShard x ExpertReplica     for their parameters
enum class Axis {
  Tensor,
  ExpertTensor,
  Context,
  Expert,
  Shard,
  ExpertShard,
  Data,
  ExpertData,
  Replica,
  ExpertReplica,
  Pipeline
};

inline constexpr std::array kAxes{Axis::Tensor,  Axis::ExpertTensor,  Axis::Context, Axis::Expert,
                                  Axis::Shard,   Axis::ExpertShard,   Axis::Data,    Axis::ExpertData,
                                  Axis::Replica, Axis::ExpertReplica, Axis::Pipeline};
// The five kinds of parallelism, by which reports count the traffic.
inline constexpr std::array kReportedAxes{Axis::Tensor, Axis::Context, Axis::Expert, Axis::Data,
                                          Axis::Pipeline};

const char* name_of(Axis axis);

class Axes {
 public:
  constexpr Axes() = default;
  constexpr Axes(Axis axis) : bits_(1U << static_cast<unsigned>(axis)) {}
  static constexpr Axes all() {
    return Axes(Axis::Tensor).with(Axis::Context).with(Axis::Data).with(Axis::Pipeline);
  }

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
  struct Sizes {
    int tensor = 1, data = 1, pipeline = 1, context = 1, expert = 1;
    int shard = 0;          // 0: context x data
    int expert_tensor = 0;  // 0: tensor
  };

  explicit RankGrid(const Sizes& sizes);

  // The number of ranks in a group of these axes.
  int size(Axes axes = Axes::all()) const;
  // The distance between neighbouring ranks along the axis.
  int stride(Axis axis) const;
  // The ranks that differ from `rank` only on these axes, in rising order.
  std::vector<int> group(int rank, Axes axes) const;
  // The index of `rank` in `group(rank, axes)`.
  int place(int rank, Axes axes) const;

  // The plainest axes that give the same group. Without context ranks, Context x Data is Data; without
  // replicas, Shard is Context x Data; and so on for the experts' axes.
  Axes simplified(Axes axes) const;
  std::string describe() const;  // "tensor 2 x data 1 x pipeline 4"

 private:
  int coordinate(int rank, Axis axis) const { return rank / stride(axis) % size(axis); }

  std::array<int, kAxes.size()> sizes_, strides_;
};

}  // namespace braid
