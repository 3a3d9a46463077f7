// The fused path's tiles, sinks, caps and dropout against the CPU, its trials, and attention's scratch
// memory.
#include "megatron_core/backend/cpu/cpu_backend.h"
#include "megatron_core/backend/cuda/cuda_backend.h"
#include "tests/gpu/stand_in/stand_in.h"
#include "tests/support/helpers.h"
#include "tests/support/matrix.h"

namespace braid::test {
namespace {

class FusedPath : public testing::Test {
 protected:
  using Offsets = std::vector<int32_t>;
  using Fault = stand_in::AttentionFault;

  static constexpr AttentionLoad kLoad{DType::BFloat16, 4, 2, 8, 640};
  // One key head of a segment of 256 tokens fits in this workspace, with a dropout mask too. One of 512 does
  // not.
  static constexpr int64_t kSmall = 700 << 10;
  static inline const Offsets kMixed{0, 5, 70, 70 + 601, 700, 701};

  struct Outcome {
    std::vector<Matrix> results;  // the output, the gradient, and any sinks' terms
    int64_t fused_calls = 0;
    bool took_blocked_path = false;
  };

  ~FusedPath() override { stand_in::behaviour() = {}; }

  std::string prepare(const AttentionLoad& load, int64_t workspace = kSmall) {
    auto backend = std::make_unique<cuda::CudaBackend>(cuda::make_fused_attention, workspace);
    std::string path = backend->attention().prepare(load_ = load);
    gpu_ = std::make_unique<Device>(std::move(backend));
    return path;
  }

  // Runs both passes, and compares them with the CPU's. Neither may need a new plan.
  Outcome run(const Offsets& offsets) {
    stand_in::attention_counts() = {};
    Outcome outcome{both_passes(*gpu_, offsets)};
    const stand_in::AttentionCounts counts = stand_in::attention_counts();
    EXPECT_EQ(counts.plans, 0);
    outcome.fused_calls = counts.dense_calls + counts.ragged_calls;
    Device cpu(make_cpu_backend());
    const std::vector<Matrix> expected = both_passes(cpu, offsets);
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_TRUE(is_near(outcome.results[i], expected[i], 1e-2)) << i;

    // Only the blocked path has products of its own.
    stand_in::behaviour().only_logs = true;
    stand_in::call_log().products.clear();
    both_passes(*gpu_, offsets);
    stand_in::behaviour().only_logs = false;
    outcome.took_blocked_path = !stand_in::call_log().products.empty();
    return outcome;
  }

  void expect_fused(const Offsets& offsets) { EXPECT_FALSE(run(offsets).took_blocked_path); }

 private:
  std::vector<Matrix> both_passes(Device& device, const Offsets& offsets) const {
    const int64_t rows = offsets.back();
    const Tensor packed = to_tensor(device, random_matrix(rows, 64, 1), load_.dtype);
    const Tensor gradient = device.zeros(load_.dtype, rows, 64);
    const Range queries{0, 32}, keys{32, 48}, values{48, 64};
    std::vector<int32_t> coordinates;  // two samples, so that a segment may begin within one
    for (int32_t row = 0; row < rows; ++row) {
      const bool is_later = offsets.size() > 2 && row >= offsets[1];
      coordinates.insert(coordinates.end(), {is_later ? 7 : 3, is_later ? row - offsets[1] : row});
    }
    kernel::AttentionBackward op{
        .forward = {.query = packed.slice_columns(queries),
                    .key = packed.slice_columns(keys),
                    .value = packed.slice_columns(values),
                    .segment_offsets = offsets,
                    .head_size = 8,
                    .dropout = {load_.has_dropout ? 0.3F : 0, {11}, device.upload(coordinates, 2), 4},
                    .out = device.zeros(load_.dtype, rows, 32),
                    .log_sum_exp = device.zeros(DType::Float32, rows, 4),
                    .rules = load_.rules},
        .out_gradient = to_tensor(device, random_matrix(rows, 32, 2), load_.dtype),
        .query_gradient = gradient.slice_columns(queries),
        .key_gradient = gradient.slice_columns(keys),
        .value_gradient = gradient.slice_columns(values)};
    if (load_.has_sinks) {
      op.forward.sinks = to_tensor(device, random_matrix(4, 1, 3), DType::Float32);
      op.sink_terms = device.zeros(DType::Float32, rows, 4);
    }
    device.run(op.forward);
    device.run(op);
    std::vector results{to_matrix(device, op.forward.out), to_matrix(device, gradient)};
    if (load_.has_sinks) results.push_back(to_matrix(device, op.sink_terms));
    return results;
  }

  AttentionLoad load_;
  std::unique_ptr<Device> gpu_;
};

TEST_F(FusedPath, TilesALongSegmentBetweenShortOnesAndRepeatsItsBits) {
  EXPECT_EQ(prepare(kLoad), "cuDNN's, for every batch, in tiles above 256 tokens");
  const Outcome first = run(kMixed);
  EXPECT_FALSE(first.took_blocked_path);
  EXPECT_EQ(first.fused_calls, 2 * (2 + 15));  // two runs of short segments, and five tiles a side
  stand_in::behaviour().order = stand_in::WarpOrder::Scattered;
  const Outcome again = run(kMixed);
  for (size_t i = 0; i < first.results.size(); ++i)
    EXPECT_TRUE(is_near(again.results[i], first.results[i], 0));
  EXPECT_EQ(run({0, 512}).fused_calls, 2 * 3);  // in tiles of 256
  expect_fused({0, 257});
}

// The windows end within a tile, at its edge, in an earlier tile, and beyond the shorter segment.
TEST_F(FusedPath, TilesWindowsOfAnyLength) {
  for (const int64_t window : {1, 30, 129, 300, 550}) {
    SCOPED_TRACE(window);
    AttentionLoad load = kLoad;
    load.rules.window = window;
    EXPECT_TRUE(mentions(prepare(load), {"for every batch, in tiles"}));
    expect_fused({0, 601, 601 + 300});
  }
}

TEST_F(FusedPath, TakesSinksCapsAndDropoutInEveryForm) {
  const auto with = [](bool dropout, kernel::ScoreRules rules, bool sinks) {
    return AttentionLoad{DType::BFloat16, 4, 2, 8, 640, 0, dropout, rules, sinks};
  };
  for (AttentionLoad load :
       {with(true, {}, false), with(false, {.cap = 0.7F}, false), with(false, {.window = 40}, true),
        with(true, {.scale = 0.5F, .cap = 2}, true)}) {
    EXPECT_TRUE(mentions(prepare(load), {"for every batch, in tiles"}));
    expect_fused(kMixed);
    load.longest = 64;
    load.whole_samples = 3;
    load.is_alone = true;
    EXPECT_EQ(prepare(load), "cuDNN's, for whole samples of 64 tokens");
    expect_fused({0, 64, 128, 192});
  }
}

TEST_F(FusedPath, IsLeftByOnlyTheSegmentsThatItCannotTake) {
  AttentionLoad load = kLoad;
  load.has_dropout = true;
  load.rules.window = 20;
  EXPECT_TRUE(mentions(prepare(load), {"cuDNN's for segments of up to 256 tokens, and otherwise blocked"}));
  EXPECT_EQ(run(kMixed).fused_calls, 2 * 2);

  stand_in::behaviour().refuses_ragged_attention = true;
  EXPECT_TRUE(
      mentions(prepare(kLoad), {"cuDNN's for segments of more than 256 tokens, and otherwise blocked"}));
  EXPECT_EQ(run(kMixed).fused_calls, 2 * 15);
}

TEST_F(FusedPath, HasATrialForTilesForCapsAndForDropout) {
  stand_in::behaviour().attention_fault = Fault::UnmaskedTiles;
  EXPECT_TRUE(mentions(prepare(kLoad), {"up to 256 tokens, and otherwise blocked, since in a trial"}));
  EXPECT_EQ(run(kMixed).fused_calls, 2 * 2);
  for (const Fault fault : {Fault::Cap, Fault::DropoutMask}) {
    stand_in::behaviour().attention_fault = fault;
    AttentionLoad load{DType::BFloat16, 4, 2, 8, 128, 0, fault == Fault::DropoutMask};
    load.rules.cap = fault == Fault::Cap ? 50 : 0;
    EXPECT_TRUE(prepare(load).starts_with("blocked, since in a trial, cuDNN's output differs"));
    EXPECT_EQ(run({0, 9, 40}).fused_calls, 0);
  }
}

TEST_F(FusedPath, DoesWithoutEmptySegmentsIfTheyFailTheTrial) {
  stand_in::behaviour().attention_fault = Fault::EmptySegments;
  EXPECT_TRUE(
      mentions(prepare({DType::BFloat16, 4, 2, 8, 128}, cuda::kAttentionScratchBytes),
               {"for every batch; a ragged call has at most 8 segments, since with spare ones in a trial"}));
  Offsets offsets{0};
  for (int segment = 0; segment < 18; ++segment) offsets.push_back(offsets.back() + 1 + segment % 5);
  const Outcome outcome = run(offsets);
  EXPECT_FALSE(outcome.took_blocked_path);
  EXPECT_EQ(outcome.fused_calls, 2 * (2 + 2));
}

TEST_F(FusedPath, HasTakenItsScratchMemoryBeforeTheFirstStep) {
  for (const bool has_dropout : {false, true}) {
    AttentionLoad load = kLoad;
    load.has_dropout = has_dropout;
    prepare(load);
    stand_in::call_log() = {};
    run(kMixed);
    EXPECT_LT(stand_in::call_log().scratch_bytes, 4096);  // a call's offsets
  }
}

// The scores of one key head take 2.5 MiB, and the sums of its gradients 40 KiB.
TEST_F(FusedPath, LeavesTheBlockedPathToKeepToTheSameBoundByHeads) {
  AttentionLoad load = kLoad;
  load.dtype = DType::Float32;
  load.has_dropout = load.has_sinks = true;
  stand_in::call_log() = {};
  prepare(load, 3 << 20);
  EXPECT_GT(stand_in::call_log().scratch_bytes, 5 << 19);
  EXPECT_LT(stand_in::call_log().scratch_bytes, 3 << 20);
  const std::vector<Matrix> by_heads = run({0, 640}).results;
  prepare(load, cuda::kAttentionScratchBytes);
  const std::vector<Matrix> at_once = run({0, 640}).results;
  for (size_t i = 0; i < at_once.size(); ++i) EXPECT_TRUE(is_near(by_heads[i], at_once[i], 0));
}

}  // namespace
}  // namespace braid::test
