// Groups of ranks as sets of axes, and where a parameter lies among them.
#include "megatron_core/backend/cpu/cpu_backend.h"
#include "parallel/comm/dry_transport.h"
#include "parallel/rank_context.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

TEST(RankGrid, AGroupIsTheRanksThatDifferOnlyOnItsAxes) {
  const RankGrid grid({2, 3, 4});
  const Axes outer = Axes(Axis::Tensor).with(Axis::Pipeline);
  EXPECT_EQ(grid.group(9, Axis::Data), (std::vector{7, 9, 11}));
  EXPECT_EQ(grid.group(9, outer), (std::vector{2, 3, 8, 9, 14, 15, 20, 21}));
  EXPECT_EQ(grid.group(9, {}), std::vector{9});
  EXPECT_EQ(outer.name(), "tensor x pipeline");
  for (const Axes axes : {outer, Axes::all(), Axes::all().without(Axis::Tensor), Axes(Axis::Pipeline)}) {
    for (int rank = 0; rank < grid.size(); ++rank)
      EXPECT_EQ(grid.group(rank, axes).at(grid.place(rank, axes)), rank);
  }
}

TEST(RankGroups, EachShardOfAParameterHasOnePrimaryRank) {
  const Layout layout{.devices = 18, .tensor_size = 2, .pipeline_size = 3};
  int split = 0;
  int replicated = 0;
  for (int rank = 0; rank < layout.ranks(); ++rank) {
    const auto transport = make_dry_transport(rank, layout.ranks());
    const RankGroups groups(*transport, layout);
    const bool holds_tied = groups.is_first_stage() || groups.is_last_stage();
    split += holds_tied && groups.is_primary_for({.split = Split::Rows, .tie_group = "table"}) ? 1 : 0;
    replicated += groups.is_last_stage() && groups.is_primary_for({}) ? 1 : 0;
  }
  EXPECT_EQ(split, 2 * 3);
  EXPECT_EQ(replicated, 3);
}

// Only NCCL needs to know, so the other transports would otherwise hide the mistake.
TEST(RankGroups, AGroupWithoutMessagesRefusesOneOnEveryTransport) {
  const auto transport = make_dry_transport(0, 2);
  const RankGroups groups(*transport, {.devices = 2});
  Device device(make_cpu_backend());
  EXPECT_TRUE(fails([&] { groups.data().send(device.zeros(DType::Float32, 1), 1).wait(); },
                    {"the data group was not set up for messages"}));
}

}  // namespace
}  // namespace braid::test
