// What every transport must do, and how the thread transport fails.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <thread>

#include "megatron_core/backend/cpu/cpu_backend.h"
#include "parallel/comm/thread_transport.h"
#include "parallel/rank_context.h"
#include "tests/support/deferred_backend.h"
#include "tests/support/helpers.h"
#include "tests/support/strict_transport.h"

namespace braid::test {
namespace {

using Floats = std::vector<float>;
using Body = std::function<void(Communicator&, Device&)>;
enum class Flavor { Sleeping, Spinning, Strict };

void run_group(int ranks, Flavor flavor, const Body& body, double timeout_s = 60) {
  run_on_threads({ranks, timeout_s, flavor == Flavor::Spinning}, [&](Transport& transport) {
    Device device(flavor == Flavor::Strict ? make_deferred(make_cpu_backend()) : make_cpu_backend());
    const auto strict = flavor == Flavor::Strict ? make_strict(transport, device) : nullptr;
    std::vector<int> everyone(ranks);
    std::iota(everyone.begin(), everyone.end(), 0);
    body(*(strict ? *strict : transport).join("test", everyone), device);
  });
}

Floats counting(int64_t count, float first, float step = 1) {
  Floats values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = first + step * static_cast<float>(i);
  return values;
}

class Transports : public testing::TestWithParam<std::tuple<int, Flavor>> {
 protected:
  static void run(const Body& body) { run_group(std::get<0>(GetParam()), std::get<1>(GetParam()), body); }
};

TEST_P(Transports, CollectivesOfAnySizeInPlaceOrNot) {
  run([](Communicator& group, Device& device) {
    const auto ranks = static_cast<float>(group.size());
    const auto rank = static_cast<float>(group.rank());
    for (const int64_t count : {0, 1, 2, 7, 3001}) {
      const Tensor buffer = device.upload(counting(count, rank));
      group.all_reduce(buffer).wait();
      EXPECT_EQ(device.download(buffer), counting(count, ranks * (ranks - 1) / 2, ranks));
      for (const bool in_place : {false, true}) {
        const Tensor whole = device.upload(counting(count * group.size(), 0));
        const Range own = even_part(whole.size(), group.size(), group.rank());
        const Tensor part = in_place ? whole.slice_rows(own) : device.empty(DType::Float32, count);
        group.reduce_scatter(whole, part).wait();
        EXPECT_EQ(device.download(part), counting(count, ranks * static_cast<float>(own.begin), ranks));
        group.all_gather(part, whole).wait();
        EXPECT_EQ(device.download(whole), counting(whole.size(), 0, ranks));
      }
    }
  });
}

TEST_P(Transports, SumsAreFormedInFp32AndInRankOrder) {
  run([](Communicator& group, Device& device) {
    // In bf16 256 + 1 is 256, and in fp32 2^24 + 1 is 2^24.
    const Tensor narrow = device.cast(device.upload(Floats(9, group.rank() == 0 ? 256 : 1)), DType::BFloat16);
    const Tensor wide = device.upload(Floats(9, group.rank() == 0 ? 0x1p24F : 1));
    group.all_reduce(narrow).wait();
    group.all_reduce(wide).wait();
    EXPECT_EQ(device.download(narrow),
              Floats(9, static_cast<float>(BFloat16::from(255 + static_cast<float>(group.size())))));
    EXPECT_EQ(device.download(wide), Floats(9, 0x1p24F));
  });
}

TEST_P(Transports, ManyTransfersInFlightEndInAnyOrder) {
  run([](Communicator& group, Device& device) {
    const int next = (group.rank() + 1) % group.size();
    const int previous = (group.rank() + group.size() - 1) % group.size();
    std::vector<Transfer> transfers;
    std::vector<std::pair<Tensor, Floats>> results;
    for (int turn = 0; turn < 30; ++turn) {
      results.emplace_back(device.upload(Floats(100, static_cast<float>(turn))),
                           Floats(100, static_cast<float>(turn * group.size())));
      transfers.push_back(group.all_reduce(results.back().first));
      if (group.size() == 1) continue;
      results.emplace_back(device.empty(DType::Float32, turn), counting(turn, static_cast<float>(previous)));
      transfers.push_back(group.send(device.upload(counting(turn, static_cast<float>(group.rank()))), next));
      transfers.push_back(group.receive(results.back().first, previous));
    }
    if (group.rank() % 2 == 1) std::ranges::reverse(transfers);
    for (Transfer& transfer : transfers) transfer.wait();
    for (const auto& [tensor, expected] : results) EXPECT_EQ(device.download(tensor), expected);
  });
}

INSTANTIATE_TEST_SUITE_P(Every, Transports,
                         testing::Combine(testing::Values(1, 2, 3, 5),
                                          testing::Values(Flavor::Sleeping, Flavor::Spinning,
                                                          Flavor::Strict)));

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
    device.run(op::Fill{.out = part});
    EXPECT_TRUE(fails([&] { transfer.wait(); }, {"written during its transfer"}));
  });
}

TEST(RankGrid, OrdersRanksAsMegatronDoes) {
  const RankGrid grid({2, 3, 4});
  EXPECT_EQ(grid.line(9, Axis::Tensor), (std::vector{8, 9}));
  EXPECT_EQ(grid.line(9, Axis::Data), (std::vector{7, 9, 11}));
  EXPECT_EQ(grid.line(9, Axis::Pipeline), (std::vector{3, 9, 15, 21}));
}

}  // namespace
}  // namespace braid::test
