// Which rank a timeout blames, and which rank counts as the slowest.
#include <gtest/gtest.h>

#include <array>

#include "megatron_core/backend/cpu/cpu_backend.h"
#include "parallel/comm/threads/thread_transport.h"
#include "tests/support/helpers.h"
#include "training/report/rank_spread.h"

namespace braid::test {
namespace {

TEST(LateRanks, ATimeoutNamesTheRankAtTheEndOfAChainOfWaits) {
  const auto body = [](Transport& transport) {
    Device device(make_cpu_backend({.threads = 1}));
    const auto group = transport.join({"test", {0, 1, 2, 3}});
    if (transport.rank() < 3) group->receive(device.zeros(DType::Float32, 1), transport.rank() + 1).wait();
  };
  EXPECT_TRUE(fails([&] { run_on_threads({.ranks = 4, .timeout_s = 2}, body); }, {"group; rank 3 is late;"}));
}

TEST(LateRanks, TheSlowestRankIsTheOneThatWaitsLeast) {
  run_on_threads({.ranks = 3}, [](Transport& transport) {
    Device device(make_cpu_backend({.threads = 1}));
    const RankGroups groups(transport, {.devices = 3});
    const Clock::time_point start;
    const Timeline timeline{{"wait", TimeSpan::Kind::Wait, start,
                             start + std::chrono::seconds(std::array{6, 1, 8}[transport.rank()])}};
    const RankSpread spread = compare_ranks(timeline, 10, {device, groups});
    EXPECT_EQ(spread.slowest, 1);
    EXPECT_DOUBLE_EQ(spread.slowest_seconds, 9);
    EXPECT_DOUBLE_EQ(spread.median_seconds, 4);
  });
}

}  // namespace
}  // namespace braid::test
