#include <algorithm>

#include "parallel/pipeline/checker.h"
#include "parallel/pipeline/partition.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using Kind = Action::Kind;

TEST(Schedule, OneForwardOneBackwardReadsAsInThePaper) {
  const Schedule schedule = one_forward_one_backward(2, 3);
  EXPECT_EQ(describe(schedule[0]), "F0 sF0 F1 sF1 rB0 B0 W0 F2 sF2 rB1 B1 W1 rB2 B2 W2");
  EXPECT_EQ(describe(schedule[1]), "rF0 F0 B0 W0 sB0 rF1 F1 B1 W1 sB1 rF2 F2 B2 W2 sB2");
}

TEST(Schedule, HasNoBackwardPassBelowTheFirstStageThatTrains) {
  const Schedule schedule = one_forward_one_backward(3, 2, 1);
  EXPECT_EQ(describe(schedule[0]), "F0 sF0 F1 sF1");
  EXPECT_EQ(describe(schedule[1]), "rF0 F0 sF0 rF1 F1 sF1 rB0 B0 W0 rB1 B1 W1");
  EXPECT_EQ(describe(schedule[2]), "rF0 F0 B0 W0 sB0 rF1 F1 B1 W1 sB1");
}

TEST(Schedule, EverySizePassesTheCheckerAndBoundsWhatIsInFlight) {
  for (int stages = 1; stages <= 8; ++stages) {
    for (int micro_batches = 0; micro_batches <= 17; ++micro_batches) {
      const Schedule schedule = one_forward_one_backward(stages, micro_batches);
      for (int frozen = 0; frozen <= stages; ++frozen)
        check_schedule(one_forward_one_backward(stages, micro_batches, frozen), micro_batches, frozen);
      for (int stage = 0; stage < stages; ++stage) {
        int in_flight = 0;
        for (const Action& action : schedule[stage]) {
          in_flight += action.kind == Kind::Forward ? 1 : action.kind == Kind::WeightBackward ? -1 : 0;
          ASSERT_LE(in_flight, stages - stage);
        }
      }
    }
  }
}

// A sound schedule in which one stage's action has moved to just before another.
Schedule with_move(int stage, Action moved, Action before) {
  Schedule schedule = one_forward_one_backward(2, 3);
  std::erase(schedule[stage], moved);
  schedule[stage].insert(std::ranges::find(schedule[stage], before), moved);
  return schedule;
}

TEST(Checker, NamesWhatWouldGoWrong) {
  const auto rejected = [](const Schedule& schedule, const std::string& reason) {
    return fails([&] { check_schedule(schedule, 3); }, {reason});
  };
  EXPECT_TRUE(
      rejected(with_move(1, {Kind::InputBackward, 0}, {Kind::Forward, 0}), "stage 1 has B0 before F0"));
  EXPECT_TRUE(rejected(with_move(1, {Kind::ReceiveActivation, 1}, {Kind::ReceiveActivation, 0}),
                       "sF0 would be delivered to rF1"));
  // Sound if sends were buffered: stage 0 now sends F1 alone, while stage 1 is sending B0 and nothing else.
  Schedule blocking = with_move(0, {Kind::Forward, 2}, {Kind::ReceiveGradient, 0});
  std::erase(blocking[1], Action{Kind::WeightBackward, 0});
  blocking[1].insert(std::ranges::find(blocking[1], Action{Kind::ReceiveActivation, 1}),
                     {Kind::WeightBackward, 0});
  EXPECT_TRUE(rejected(blocking, "stage 0 would wait for ever at sF1"));

  Schedule schedule = one_forward_one_backward(2, 3);
  schedule[0].pop_back();
  EXPECT_TRUE(rejected(schedule, "stage 0 lacks W2"));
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
