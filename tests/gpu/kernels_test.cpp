// The CUDA backend's own sources, on the stand-in for a GPU.
#include <algorithm>

#include "megatron_core/backend/cases/compare.h"
#include "megatron_core/backend/cpu/cpu_backend.h"
#include "megatron_core/backend/cuda/blocked_attention.h"
#include "megatron_core/backend/cuda/cuda_backend.h"
#include "tests/gpu/stand_in/stand_in.h"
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
    failures += check.passed() ? "" : check.name + ": " + std::to_string(check.error) + "\n";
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

// The blocked path in cuDNN's place, with its key gradient times a factor.
class Imitation final : public cuda::FusedAttention {
 public:
  Imitation(cuda::Queue& queue, float factor, int& calls)
      : queue_(queue), matmul_(queue), factor_(factor), calls_(calls) {}

  std::string run(const kernel::Attention& op) override {
    ++calls_;
    run_blocked(queue_, matmul_, op);
    return "";
  }
  std::string run(const kernel::AttentionBackward& op) override {
    run_blocked(queue_, matmul_, op);
    cuda::run(queue_, kernel::Copy{op.key_gradient, op.key_gradient, factor_});
    return "";
  }

 private:
  cuda::Queue& queue_;
  cuda::Matmul matmul_;
  float factor_;
  int& calls_;
};

TEST(CudaAttention, IsFusedOnlyWhereThatAppliesAndHasPassedItsTrial) {
  for (const float factor : {1.F, 1.1F}) {
    int calls = 0;
    auto backend = std::make_unique<cuda::CudaBackend>(
        [&](cuda::Queue& queue) { return std::make_unique<Imitation>(queue, factor, calls); });
    const std::string refusal = backend->attention().why_not_fused({DType::BFloat16, 8, 1});
    EXPECT_TRUE(factor == 1 ? testing::AssertionResult(refusal.empty())
                            : mentions(refusal, {"key gradient differs"}));

    Device device(std::move(backend));
    const auto is_fused = [&](DType dtype, const std::vector<int32_t>& offsets, float dropout = 0) {
      const Tensor heads = device.zeros(dtype, offsets.back(), 8);
      const kernel::DropoutMask mask{dropout, {}, device.zeros(DType::Int32, heads.rows(), 2)};
      const kernel::Attention op{heads,
                                 heads,
                                 heads,
                                 offsets,
                                 8,
                                 mask,
                                 device.empty_like(heads),
                                 device.empty(DType::Float32, heads.rows())};
      calls = 0;
      device.run(op);
      EXPECT_EQ(device.download(op.out), std::vector<float>(heads.size()));
      return calls > 0;
    };
    EXPECT_EQ(is_fused(DType::BFloat16, {0, 64, 128}), factor == 1);
    EXPECT_FALSE(is_fused(DType::BFloat16, {0, 64, 192}));
    EXPECT_FALSE(is_fused(DType::BFloat16, {0, 63}));
    EXPECT_FALSE(is_fused(DType::BFloat16, {0, 64}, 0.1F));
    EXPECT_FALSE(is_fused(DType::Float32, {0, 64}));
  }
}

}  // namespace
}  // namespace braid::test
