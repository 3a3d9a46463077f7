#include <algorithm>

#include "parallel/pipeline/checker.h"
#include "parallel/pipeline/partition.h"
#include "parallel/pipeline/play.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using Kind = Action::Kind;

TEST(Schedule, EachKindReadsAsInItsPaper) {
  Schedule schedule = one_forward_one_backward({2, 3});
  EXPECT_EQ(describe(schedule[0]), "F0 sF0 F1 sF1 rB0 B0 W0 F2 sF2 rB1 B1 W1 rB2 B2 W2");
  EXPECT_EQ(describe(schedule[1]), "rF0 F0 B0 W0 sB0 rF1 F1 B1 W1 sB1 rF2 F2 B2 W2 sB2");
  EXPECT_EQ(describe(zero_bubble({2, 3})[1]), "rF0 F0 B0 sB0 rF1 F1 B1 sB1 W0 rF2 F2 B2 sB2 W1 W2");

  schedule = one_forward_one_backward({.stages = 2, .micro_batches = 4, .chunks = 2});
  std::erase_if(schedule[1], [](Action action) { return action.kind >= Kind::WeightBackward; });
  EXPECT_EQ(describe(schedule[1]), "F0 F1 F0.1 B0.1 F1.1 B1.1 F2 B0 F3 B1 F2.1 B2.1 F3.1 B3.1 B2 B3");
}

TEST(Schedule, HasNoBackwardPassBelowTheFirstStageThatTrains) {
  const Schedule schedule =
      one_forward_one_backward({.stages = 3, .micro_batches = 2, .frozen_virtual_stages = 1});
  EXPECT_EQ(describe(schedule[0]), "F0 sF0 F1 sF1");
  EXPECT_EQ(describe(schedule[1]), "rF0 F0 sF0 rF1 F1 sF1 rB0 B0 W0 rB1 B1 W1");
  EXPECT_EQ(describe(schedule[2]), "rF0 F0 B0 W0 sB0 rF1 F1 B1 W1 sB1");
}

int most_in_flight(const Actions& actions) {
  int in_flight = 0;
  int most = 0;
  for (const Action& action : actions) {
    in_flight += action.kind == Kind::Forward ? 1 : action.kind == Kind::WeightBackward ? -1 : 0;
    most = std::max(most, in_flight);
  }
  return most;
}

void check_both_kinds(Pipeline pipeline) {
  for (int stage = 0; stage < pipeline.stages && pipeline.chunks == 1; ++stage) {
    EXPECT_LE(most_in_flight(one_forward_one_backward(pipeline)[stage]), pipeline.stages - stage);
    EXPECT_LE(most_in_flight(zero_bubble(pipeline)[stage]), pipeline.stages);
  }
  for (; pipeline.frozen_virtual_stages <= pipeline.virtual_stages(); ++pipeline.frozen_virtual_stages) {
    check_schedule(one_forward_one_backward(pipeline), pipeline);
    check_schedule(zero_bubble(pipeline), pipeline);
  }
}

TEST(Schedule, EverySizePassesTheCheckerAndBoundsWhatIsInFlight) {
  for (int stages = 1; stages <= 8; ++stages) {
    for (int micro_batches = 0; micro_batches <= 17; ++micro_batches) {
      check_both_kinds({stages, micro_batches});
      // A run fills the last round of an interleaved schedule up.
      for (int chunks = 2; chunks <= 4 && stages > 1 && (micro_batches - 1) % stages == 0; ++chunks)
        check_both_kinds({stages, micro_batches - 1 + stages, chunks});
    }
  }
  const Pipeline large{.stages = 32, .micro_batches = 96, .chunks = 3};
  check_schedule(zero_bubble(large), large);
}

TEST(Schedule, IdlesAsLongAsTheorySays) {
  // Each stage has 8 x 3 units of work.
  const auto idle_time = [](const Schedule& schedule, double cost) {
    return play(schedule, [&](int /*stage*/, Action action) { return action.is_transfer() ? 0 : cost; })
               .length -
           24;
  };
  EXPECT_EQ(idle_time(one_forward_one_backward({4, 8}), 1), 9);
  EXPECT_EQ(idle_time(zero_bubble({4, 8}), 1), 3);
  EXPECT_EQ(idle_time(one_forward_one_backward({4, 8, 2}), 0.5), 4.5);
  EXPECT_EQ(idle_time(zero_bubble({4, 8, 2}), 0.5), 1.5);
}

// A sound schedule in which one stage's action has moved to just before another.
Schedule with_move(int stage, Action moved, Action before) {
  Schedule schedule = one_forward_one_backward({2, 5});
  std::erase(schedule[stage], moved);
  schedule[stage].insert(std::ranges::find(schedule[stage], before), moved);
  return schedule;
}

TEST(Checker, NamesWhatWouldGoWrong) {
  const auto rejected = [](const Schedule& schedule, const std::string& reason) {
    return fails([&] { check_schedule(schedule, {2, 5}); }, {reason});
  };
  EXPECT_TRUE(
      rejected(with_move(1, {Kind::InputBackward, 0}, {Kind::Forward, 0}), "stage 1 has B0 before F0"));
  EXPECT_TRUE(rejected(with_move(1, {Kind::ReceiveActivation, 1}, {Kind::ReceiveActivation, 0}),
                       "sF0 would be delivered to rF1"));

  // Sound if sends were buffered: stage 0 sends all of its activations before it takes any gradient.
  Schedule schedule = one_forward_one_backward({2, 9});
  std::ranges::stable_partition(
      schedule[0], [](Action action) { return action.kind == Kind::Forward || action.is_send(); });
  EXPECT_TRUE(fails([&] { check_schedule(schedule, {2, 9}); }, {"stage 0 would wait for ever at sF7"}));

  schedule = one_forward_one_backward({2, 5});
  schedule[0].pop_back();
  EXPECT_TRUE(rejected(schedule, "stage 0 lacks W4"));
  schedule[0].push_back({Kind::Forward, 1});
  EXPECT_TRUE(rejected(schedule, "F1 too many"));
}

TEST(Partition, LosesNoLayerAndAllowsForTheOutputLayer) {
  EXPECT_EQ(partition_layers(30, 4, 0), (std::vector<Range>{{0, 7}, {7, 14}, {14, 22}, {22, 30}}));
  EXPECT_EQ(partition_layers(12, 2, 5.2), (std::vector<Range>{{0, 9}, {9, 12}}));
  EXPECT_EQ(partition_layers(12, 4, 5.2), (std::vector<Range>{{0, 4}, {4, 8}, {8, 12}, {12, 12}}));
  EXPECT_EQ(partition_layers(3, 3, 0.1), (std::vector<Range>{{0, 1}, {1, 2}, {2, 3}}));
}

}  // namespace
}  // namespace braid::test
