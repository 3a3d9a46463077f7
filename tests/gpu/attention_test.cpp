// Which path the CUDA backend's attention takes, and the slices, strides and offsets of the fused one.
#include "megatron_core/backend/cpu/cpu_backend.h"
#include "megatron_core/backend/cuda/cuda_backend.h"
#include "tests/gpu/stand_in/stand_in.h"
#include "tests/support/helpers.h"
#include "tests/support/matrix.h"

namespace braid::test {
namespace {

using Offsets = std::vector<int32_t>;

class CudaAttention : public testing::Test {
 protected:
  // Six query heads, so that a slice's statistics can begin at an odd address.
  static constexpr AttentionLoad kLoad{.dtype = DType::BFloat16,
                                       .heads = 6,
                                       .key_heads = 2,
                                       .head_size = 8,
                                       .longest = 256,
                                       .whole_samples = 4};
  static inline const Offsets kUsual{0, 256, 512, 768, 1024};
  static inline const Offsets kRagged{0, 1, 4, 205, 210, 333, 334};

  ~CudaAttention() override { stand_in::behaviour() = {}; }

  std::string prepare(const AttentionLoad& load = kLoad, int64_t workspace = cuda::kAttentionScratchBytes) {
    auto backend = std::make_unique<cuda::CudaBackend>(cuda::make_fused_attention, workspace);
    std::string path = backend->attention().prepare(load);
    gpu_ = std::make_unique<Device>(std::move(backend));
    return path;
  }

  // Runs both passes, compares them with the CPU's, and returns what the fused library was asked to do.
  stand_in::AttentionCounts counts_for(const Offsets& offsets, DType dtype = kLoad.dtype) {
    stand_in::attention_counts() = {};
    Device cpu(make_cpu_backend());
    const auto [out, gradient] = both_passes(*gpu_, offsets, dtype);
    const auto [expected_out, expected_gradient] = both_passes(cpu, offsets, dtype);
    EXPECT_TRUE(is_near(out, expected_out, 1e-2));
    EXPECT_TRUE(is_near(gradient, expected_gradient, 1e-2));
    return stand_in::attention_counts();
  }

 private:
  static std::pair<Matrix, Matrix> both_passes(Device& device, const Offsets& offsets, DType dtype) {
    const int64_t rows = offsets.back();
    const Tensor packed = to_tensor(device, random_matrix(rows, 80, 1), dtype);
    const Tensor gradient = device.zeros(dtype, rows, 80);
    const auto part = [](const Tensor& of, int index) {
      return of.slice_columns(std::array<Range, 3>{{{0, 48}, {48, 64}, {64, 80}}}[index]);
    };
    const kernel::Attention forward{part(packed, 0),
                                    part(packed, 1),
                                    part(packed, 2),
                                    offsets,
                                    8,
                                    {},
                                    device.zeros(dtype, rows, 48),
                                    device.zeros(DType::Float32, rows, 6)};
    device.run(forward);
    device.run(kernel::AttentionBackward{forward, to_tensor(device, random_matrix(rows, 48, 2), dtype),
                                         part(gradient, 0), part(gradient, 1), part(gradient, 2)});
    return {to_matrix(device, forward.out), to_matrix(device, gradient)};
  }

  std::unique_ptr<Device> gpu_;
};

TEST_F(CudaAttention, FusesEveryBatchWithPlansThatWereBuiltBeforehand) {
  EXPECT_EQ(prepare(), "cuDNN's, for every batch");
  EXPECT_EQ(counts_for(kUsual), (stand_in::AttentionCounts{.dense_calls = 2}));
  for (const Offsets& offsets : {kRagged, {0, 1}, {0, 64, 128}, {0, 256}})
    EXPECT_EQ(counts_for(offsets), (stand_in::AttentionCounts{.ragged_calls = 2}));
}

TEST_F(CudaAttention, CutsABatchOfManySegmentsIntoRuns) {
  prepare();
  Offsets offsets{0};
  for (int segment = 0; segment < 130; ++segment) offsets.push_back(offsets.back() + 1 + segment % 4);
  EXPECT_EQ(counts_for(offsets), (stand_in::AttentionCounts{.ragged_calls = 6}));
}

// The scores' gradients of one segment of 256 tokens take 768 KiB, and 384 KiB for one key head.
TEST_F(CudaAttention, KeepsToItsWorkspaceBySegmentsAndThenByHeads) {
  for (const auto& [kibibytes, dense_slices, ragged_slices] :
       {std::array<int64_t, 3>{2000, 2, 3}, {1000, 4, 3}, {600, 8, 5}}) {
    EXPECT_EQ(prepare(kLoad, kibibytes << 10), "cuDNN's, for every batch");
    EXPECT_EQ(counts_for(kUsual), (stand_in::AttentionCounts{.dense_calls = 2 * dense_slices}));
    EXPECT_EQ(counts_for(kRagged), (stand_in::AttentionCounts{.ragged_calls = 2 * ragged_slices}));
  }
}

TEST_F(CudaAttention, SaysWhichBatchesAreBlocked) {
  AttentionLoad load = kLoad;
  load.dtype = DType::Float32;
  EXPECT_EQ(prepare(load), "blocked, since cuDNN has no fused attention in fp32");
  EXPECT_EQ(counts_for({0, 64}, DType::Float32), stand_in::AttentionCounts{});

  stand_in::behaviour().refuses_ragged_attention = true;
  EXPECT_TRUE(mentions(prepare(),
                       {"cuDNN's for whole samples of 256 tokens, and otherwise blocked", "refuses ragged"}));
  EXPECT_EQ(counts_for(kUsual), (stand_in::AttentionCounts{.dense_calls = 2}));
  EXPECT_EQ(counts_for(kRagged), stand_in::AttentionCounts{});
}

TEST_F(CudaAttention, IsNotFusedAfterAFailedTrial) {
  stand_in::behaviour().key_gradient_factor = 1.1F;
  EXPECT_TRUE(mentions(prepare(), {"blocked, since in a trial, cuDNN's key gradient differs"}));
  EXPECT_EQ(counts_for({0, 64}), stand_in::AttentionCounts{});
  EXPECT_EQ(counts_for({0, 3, 9}), stand_in::AttentionCounts{});
}

}  // namespace
}  // namespace braid::test
