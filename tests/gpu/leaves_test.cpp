// Exact mode's leaves as one batch, on the stand-in for a GPU.
#include "megatron_core/backend/cuda/invariance_trial.h"
#include "megatron_core/backend/cuda/trial_memory.h"
#include "tests/gpu/stand_in/stand_in.h"
#include "tests/support/helpers.h"

namespace braid::test {
namespace {

class GpuLeaves : public testing::Test {
 protected:
  GpuLeaves() { gpu_.matmul().make_invariant(); }
  ~GpuLeaves() override { stand_in::behaviour() = {}; }

  std::vector<double> sums_in(const Tensor& out) {
    std::vector<double> sums(out.size());
    gpu_.read(out, sums.data());
    return sums;
  }

  static constexpr kernel::Grid kGrid{0x1p-32};
  cuda::CudaBackend gpu_;
  cuda::TrialMemory memory_{gpu_};
};

// The runs of equal leaves are aligned, not aligned, single terms, and one leaf.
TEST_F(GpuLeaves, ABatchHasTheBitsOfItsLeavesOneAtATime) {
  const std::vector<int64_t> ends{16, 32, 48, 53, 58, 63, 64, 65, 72};
  for (const DType dtype : {DType::Float32, DType::BFloat16}) {
    for (const auto& [turns_a, turns_b] : {std::pair{false, true}, {false, false}, {true, false}}) {
      for (const auto& [m, n] : {std::pair{16, 24}, {1, 13}}) {
        kernel::Gemm product{.a = turns_a ? memory_.random(dtype, 72, m) : memory_.random(dtype, m, 72),
                             .b = turns_b ? memory_.random(dtype, n, 72) : memory_.random(dtype, 72, n),
                             .out = memory_.empty(DType::Float64, m, n),
                             .transpose_a = turns_a,
                             .transpose_b = turns_b,
                             .scale = 0.3F};
        gpu_.run(kernel::LeafGemm{product, ends, kGrid});
        const std::vector<double> together = sums_in(product.out);
        for (int64_t begin = 0; const int64_t end : ends) {
          product.accumulate = begin > 0;
          gpu_.run(kernel::LeafGemm{
              cuda::part_of(product, cuda::Dimension::K, {begin, end}), {end - begin}, kGrid});
          begin = end;
        }
        EXPECT_EQ(sums_in(product.out), together);
      }
    }
  }
}

// The second product's leaves fill the scratch memory eight times.
TEST_F(GpuLeaves, EqualLeavesTakeTwoLaunchesForEachBandOfRows) {
  const auto launches = [&](int64_t rows) {
    kernel::LeafGemm op{{Tensor({}, DType::BFloat16, rows, 8192), Tensor({}, DType::BFloat16, 8192, 2048),
                         Tensor({}, DType::Float64, rows, 2048)},
                        std::vector<int64_t>(32),
                        kGrid};
    for (int64_t leaf = 0; leaf < 32; ++leaf) op.leaf_ends[leaf] = 256 * (leaf + 1);
    stand_in::call_log() = {};
    gpu_.run(op);
    return stand_in::call_log().launches;
  };
  stand_in::behaviour().only_logs = true;
  EXPECT_EQ(launches(512), 2);
  EXPECT_EQ(launches(8192), 16);
}

TEST_F(GpuLeaves, TheTrialFindsBitsThatDependOnTheBatchOfLeaves) {
  const ProductTrial trial{DType::BFloat16, 40, 56, 48};
  EXPECT_EQ(cuda::find_variation(gpu_, trial), "");
  stand_in::behaviour().shared_rows_factor = 1 + 0x1p-22F;
  EXPECT_TRUE(mentions(cuda::find_variation(gpu_, trial), {"leaves of 16 terms", "as a batch"}));
}

}  // namespace
}  // namespace braid::test
