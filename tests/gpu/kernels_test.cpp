// The CUDA backend's own sources, on the stand-in for a GPU.
#include <algorithm>

#include "megatron_core/backend/cases/compare.h"
#include "megatron_core/backend/cpu/cpu_backend.h"
#include "megatron_core/backend/cuda/cuda_backend.h"
#include "megatron_core/support/error.h"
#include "tests/gpu/stand_in/stand_in.h"
#include "tests/support/deferred_backend.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

using stand_in::WarpOrder;

// The names of the checks that fail.
std::string failures_with(const stand_in::Behaviour& behaviour) {
  stand_in::behaviour() = behaviour;
  Device tested(std::make_unique<cuda::CudaBackend>());
  Device reference(make_cpu_backend());
  std::string failures;
  for (const OpCheck& check : check_operations(tested, reference))
    failures += check.passed() ? "" : check.name + ": " + check.failure + std::to_string(check.error) + "\n";
  stand_in::behaviour() = {};
  return failures;
}

class CudaKernels : public testing::TestWithParam<WarpOrder> {};

TEST_P(CudaKernels, AgreeWithTheCpus) { EXPECT_EQ(failures_with({.order = GetParam()}), ""); }

INSTANTIATE_TEST_SUITE_P(InEachWarpOrder, CudaKernels,
                         testing::Values(WarpOrder::Forward, WarpOrder::Backward, WarpOrder::Scattered));

TEST(CudaStandIn, ExposesAMissingBarrier) {
  EXPECT_TRUE(mentions(failures_with({.order = WarpOrder::Forward, .skips_barriers = true}),
                       {"cross-entropy, fp32"}));
}

TEST(CudaStandIn, RefusesHostMemoryAsAnOperand) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto multiply = [] {
    Device gpu(std::make_unique<cuda::CudaBackend>());
    Device host(make_cpu_backend());
    const Tensor square = gpu.zeros(DType::Float32, 2, 2);
    gpu.run(kernel::Gemm{.a = host.zeros(DType::Float32, 2, 2), .b = square, .out = gpu.empty_like(square)});
  };
  EXPECT_DEATH(multiply(), "a matrix lies in the GPU's memory");
}

// 1 + 2^-12 is 1 in TF32.
TEST(CudaBackend, RoundsFp32OperandsToTf32OnlyAtHighPrecision) {
  for (const bool is_exact : {false, true}) {
    auto backend = std::make_unique<cuda::CudaBackend>();
    if (is_exact) backend->matmul().make_invariant();
    Device device(std::move(backend));
    const Tensor a = device.upload(std::vector{1 + 0x1p-12F}), b = device.upload(std::vector{1.F});
    const Tensor out = device.empty_like(a);
    for (const auto& [precision, expected] :
         {std::pair{MatmulPrecision::Highest, 1 + 0x1p-12F}, {MatmulPrecision::High, 1.F}}) {
      device.run(kernel::Gemm{.a = a, .b = b, .out = out, .precision = precision});
      EXPECT_EQ(device.download(out).front(), expected);
    }
  }
}

TEST(CudaBackend, CopiesMoreThanItsStagingMemoryHolds) {
  Device device(std::make_unique<cuda::CudaBackend>());
  std::vector<float> values(9'000'001);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i);
  const Tensor first = device.upload(values);
  const Tensor second = device.upload(std::span(values).last(5'000'000));
  EXPECT_TRUE(device.download(first) == values);
  EXPECT_EQ(device.download(second).front(), 4'000'001);
  EXPECT_TRUE(fails([&] { device.empty(DType::Float32, int64_t{1} << 32); },
                    {"needs 16384 MB", "of the GPU's 8192 MB"}));
}

// Only the rows that the operations touch get pages.
TEST(CudaBackend, ReachesRowsBeyondTwoToThe31Elements) {
  Device device(std::make_unique<cuda::CudaBackend>());
  constexpr int32_t kLast = (1 << 28) + 5;
  const Tensor table = device.empty(DType::BFloat16, kLast + 1, 8);
  const Tensor last = table.slice_rows({kLast, kLast + 1});
  device.run(kernel::Fill{last, 3});
  const Tensor gathered = device.empty(DType::Float32, 1, 8);
  device.run(kernel::GatherRows{table, device.upload(std::vector{kLast}), gathered});
  EXPECT_EQ(device.download(gathered), std::vector<float>(8, 3));
}

// One index has nine rows in ten, as the space has in a text of bytes.
TEST(CudaBackend, ScattersSkewedRows) {
  Device device(std::make_unique<cuda::CudaBackend>());
  std::vector<int32_t> indices(3000);
  for (int i = 0; i < 3000; i += 10) indices[i] = 1 + i % 3;
  const Tensor rows = device.empty(DType::Float32, 3000, 1), table = device.zeros(DType::Float32, 4, 1);
  device.run(kernel::Fill{rows, 1});
  device.run(kernel::ScatterRows{rows, device.upload(indices), table});
  EXPECT_EQ(device.download(table), (std::vector<float>{2700, 100, 100, 100}));
}

TEST(OperationChecks, GoOnPastAFailure) {
  Device tested(
      make_deferred(make_cpu_backend(), [](const kernel::Gemm& /*gemm*/) { fail("no GEMM today"); }));
  Device reference(make_cpu_backend());
  const std::vector<OpCheck> checks = check_operations(tested, reference);
  EXPECT_EQ(std::ranges::find(checks, "gemm, fp32, aligned", &OpCheck::name)->failure, "no GEMM today");
  EXPECT_TRUE(checks.back().passed());
}

}  // namespace
}  // namespace braid::test
