// The MPI transport. Each test starts itself again under mpirun.
#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>

#include "megatron_core/backend/cpu/cpu_backend.h"
#include "parallel/job/job.h"
#include "tests/support/conformance.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

// Returns what the job has printed, or nothing in the job's own processes.
std::optional<std::pair<int, std::string>> run_job(int ranks, bool over_tcp, const GroupBody& body) {
  if (const Job job = Job::join_launched(); !job.is_alone()) {
    try {
      Device device(make_cpu_backend());
      body(*join_all(*job.transport()), device);
      job.finish();
    } catch (const std::exception& error) {
      job.fail(error.what(), 1);
    }
    return std::nullopt;
  }
  const TemporaryFolder folder;
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  const std::string command =
      fmt::format("{} -np {} '{}' --gtest_color=no --gtest_filter='{}.{}' >'{}' 2>&1",
                  mpirun(folder, over_tcp), ranks, std::filesystem::read_symlink("/proc/self/exe").string(),
                  test.test_suite_name(), test.name(), folder / "output");
  const int status = std::system(command.c_str());
  return std::pair(status, read_bytes(folder / "output"));
}

template <bool OverTcp>
void run_passing(int ranks, const GroupBody& body) {
  if (const auto outcome = run_job(ranks, OverTcp, body)) {
    EXPECT_EQ(outcome->first, 0) << outcome->second;
    EXPECT_TRUE(mentions(outcome->second, {"[  PASSED  ] 1 test"}));
  }
}

INSTANTIATE_TEST_SUITE_P(Mpi, Transports,
                         testing::Combine(testing::Values(2, 3, 5),
                                          testing::Values(std::pair{"SharedMemory", &run_passing<false>},
                                                          std::pair{"Tcp", &run_passing<true>})),
                         Transports::name);

TEST(MpiTransport, CarriesMoreThanAnIntCanCount) {
  run_passing<false>(2, [](Communicator& group, Device& device) {
    constexpr int64_t kCount = (int64_t{1} << 29) + 5;
    const Tensor values = device.empty(DType::Float32, kCount);
    const auto last = [&] { return device.download(values.slice_rows({kCount - 2, kCount})); };
    if (group.rank() == 0) {
      device.run(kernel::Fill{.out = values, .value = 1});
      device.scale(values.slice_rows({kCount - 1, kCount}), 3);
    }
    (group.rank() == 0 ? group.send(values, 1) : group.receive(values, 0)).wait();
    EXPECT_EQ(last(), (std::vector<float>{1, 3}));
    group.all_reduce(values).wait();
    EXPECT_EQ(last(), (std::vector<float>{2, 6}));
  });
}

TEST(MpiTransport, MovesDataWhileItsRanksAreBusy) {
  run_passing<true>(2, [](Communicator& group, Device& device) {
    const Tensor values = device.upload(std::vector<float>(3'000'000, 1));
    Transfer transfer = group.all_reduce(values);
    // Against the rules, it looks before it waits.
    while (*static_cast<volatile float*>(values.row<float>(values.rows() - 1)) != 2) usleep(1000);
    transfer.wait();
    EXPECT_EQ(device.download(values), std::vector<float>(3'000'000, 2));
  });
}

TEST(MpiTransport, RanksThatDisagreeAreCaughtAndOneSaysSo) {
  const auto outcome = run_job(4, false, [](Communicator& group, Device& device) {
    group.all_reduce(device.zeros(DType::Float32, int64_t{8} * (1 + group.rank()))).wait();
  });
  if (!outcome) return;
  EXPECT_NE(outcome->first, 0);
  EXPECT_TRUE(mentions(outcome->second, {"sent something else", "an all-reduce of", "test group"}));
  EXPECT_EQ(outcome->second.find("braid: "), outcome->second.rfind("braid: ")) << outcome->second;
}

}  // namespace
}  // namespace braid::test
