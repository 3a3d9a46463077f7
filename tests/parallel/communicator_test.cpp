// The thread transport, and how it fails.
#include <cmath>
#include <thread>

#include "megatron_core/backend/cpu/cpu_backend.h"
#include "parallel/comm/threads/thread_transport.h"
#include "parallel/rank_context.h"
#include "tests/support/conformance.h"
#include "tests/support/deferred_backend.h"
#include "tests/support/helpers.h"
#include "tests/support/strict_transport.h"

namespace braid::test {
namespace {

using Floats = std::vector<float>;
using Body = GroupBody;
enum class Flavor { Sleeping, Spinning, Strict };

void run_group(int ranks, Flavor flavor, const Body& body, double timeout_s = 60) {
  run_on_threads({ranks, timeout_s, flavor == Flavor::Spinning}, [&](Transport& transport) {
    Device device(flavor == Flavor::Strict ? make_deferred(make_cpu_backend()) : make_cpu_backend());
    const auto strict = flavor == Flavor::Strict ? make_strict(transport, device) : nullptr;
    body(*join_all(strict ? *strict : transport), device);
  });
}

template <Flavor Chosen>
void run_flavor(int ranks, const Body& body) {
  run_group(ranks, Chosen, body);
}

INSTANTIATE_TEST_SUITE_P(
    Threads, Transports,
    testing::Combine(testing::Values(1, 2, 3, 5),
                     testing::Values(std::pair{"Sleeping", &run_flavor<Flavor::Sleeping>},
                                     std::pair{"Spinning", &run_flavor<Flavor::Spinning>},
                                     std::pair{"Strict", &run_flavor<Flavor::Strict>})),
    Transports::name);

TEST(ThreadTransport, AFailingRankTakesTheOthersDownWithItsOwnError) {
  for (int turn = 0; turn < 20; ++turn) {
    const Body body = [](Communicator& group, Device& device) {
      while (true) {
        Transfer transfer = group.all_reduce(device.zeros(DType::Float32, 100'000));
        if (group.rank() == 2) refuse("rank 2 read a bad file");  // with its buffer in the others' hands
        transfer.wait();
      }
    };
    EXPECT_TRUE(refuses([&] { run_group(4, Flavor::Sleeping, body); }, {"rank 2 read a bad file"}));
  }
}

TEST(ThreadTransport, AWaitEndsAtItsDeadlineAndNamesTheMissingRank) {
  const Body body = [](Communicator& group, Device& device) {
    if (group.rank() == 0) group.send(device.zeros(DType::Float32, 3), 2).wait();
  };
  EXPECT_TRUE(fails([&] { run_group(3, Flavor::Sleeping, body, 0.05); },
                    {"rank 0 waited", "for rank 2", "a message of 3", "test group"}));
}

TEST(ThreadTransport, ARankThatNeverComesBackCannotKeepTheProcessAlive) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto body = [](Transport& transport) {
    while (transport.rank() == 1) std::this_thread::sleep_for(std::chrono::hours(1));
    fail("rank 0 gave up");
  };
  const ThreadWorld world{.ranks = 2, .grace_s = 0.05};
  EXPECT_EXIT(run_on_threads(world, body), testing::ExitedWithCode(1), "braid: rank 0 gave up");
}

TEST(ThreadTransport, RanksThatDisagreeAreCaught) {
  const Body body = [](Communicator& group, Device& device) {
    group.all_reduce(device.zeros(DType::Float32, 3 + group.rank())).wait();
  };
  EXPECT_TRUE(fails([&] { run_group(2, Flavor::Sleeping, body); }, {"all-reduce of 3", "all-reduce of 4"}));
}

TEST(StrictTransport, ExposesAMissingWaitAndAReusedBuffer) {
  run_group(1, Flavor::Strict, [](Communicator& group, Device& device) {
    const Tensor part = device.upload(Floats{1});
    const Tensor whole = device.zeros(DType::Float32, 1);
    Transfer transfer = group.all_gather(part, whole);
    EXPECT_TRUE(std::isnan(device.download(whole)[0]));
    device.run(kernel::Fill{.out = part});
    EXPECT_TRUE(fails([&] { transfer.wait(); }, {"written during its transfer"}));
  });
}

TEST(RankGrid, OrdersRanksAsMegatronDoes) {
  const RankGrid grid({2, 3, 4});
  EXPECT_EQ(grid.group(9, Axis::Tensor), (std::vector{8, 9}));
  EXPECT_EQ(grid.group(9, Axis::Data), (std::vector{7, 9, 11}));
  EXPECT_EQ(grid.group(9, Axis::Pipeline), (std::vector{3, 9, 15, 21}));
}

}  // namespace
}  // namespace braid::test
