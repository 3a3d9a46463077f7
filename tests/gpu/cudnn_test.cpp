// The real cuDNN, asked for the plans of real runs on a described H100 and A100. That shows that it takes
// braid's graphs, and how much workspace they need. It shows no values.
#include <cudnn_version.h>

#include <filesystem>
#include <set>

#include "megatron_core/backend/cuda/fused_attention_cudnn.h"
#include "megatron_core/backend/cuda/fused_slices.h"
#include "tests/support/program.h"
#include "training/engine/accelerator.h"
#include "training/plan/planned_config.h"

namespace braid::test {
namespace {

using cuda::FusedShape;

struct DescribedGpu {
  int sm_version;
  int multiprocessors;
  int shared_kibibytes;  // the most for one block
  int l2_mebibytes;

  std::string json() const {
    return Json{{"deviceName", "described"},
                {"deviceVer", 10 * sm_version},
                {"cudaDeviceId", 0},
                {"pciDeviceId", 0},
                {"cudnnVersion", CUDNN_VERSION},
                {"schemaVersion", 4},
                {"driverVer", CUDART_VERSION},
                {"isTccDriver", 0},
                {"multiProcessorCount", multiprocessors},
                {"warpSize", 32},
                {"supportCoopLaunch", 1},
                {"maxGridSize", {INT32_MAX, 65535, 65535}},
                {"maxBlockSize", {1024, 1024, 64}},
                {"maxThreadsPerBlock", 1024},
                {"maxThreadsPerSM", 2048},
                {"maxCtasPerSM", 32},
                {"regsPerBlock", 64 << 10},
                {"maxRegistersPerSM", 64 << 10},
                {"maxSharedMemoryPerBlock", 48 << 10},
                {"maxSharedMemoryPerBlockOptin", shared_kibibytes << 10},
                {"reservedSharedMemoryPerBlock", 1 << 10},
                {"l2CacheSize", l2_mebibytes << 20},
                {"totalGlobalMem", int64_t{80} << 30},
                {"smClockRateKHz", 1'400'000},
                {"memClockRateKHz", 1'600'000}}
        .dump();
  }
};

constexpr DescribedGpu kH100{90, 132, 227, 50};
constexpr DescribedGpu kA100{80, 108, 163, 40};

// Whether cuDNN takes both passes of the slices that braid cuts, within the workspace's bound.
testing::AssertionResult takes(const DescribedGpu& gpu, const AttentionLoad& load, bool is_ragged,
                               const std::vector<int32_t>& offsets) {
  constexpr int64_t kBound = cuda::kAttentionScratchBytes;
  const auto form = is_ragged ? cuda::FusedForm::Ragged : cuda::FusedForm::Dense;
  std::set<FusedShape> shapes;
  for (const cuda::FusedSlice& slice : cut_into_slices(cuda::packed_shape(load), form, offsets, kBound)) {
    for (const FusedShape& shape : slice.shapes()) shapes.insert({shape.forward(), shape});
  }
  for (const FusedShape& shape : shapes) {
    const cuda::FusedPlan plan = plan_for_described_gpu(shape, gpu.json(), gpu.sm_version);
    if (!plan.refusal.empty() || plan.workspace_bytes + shape.mask_bytes() > kBound) {
      return testing::AssertionFailure()
             << fmt::format("{} x {} queries of {} keys, {} heads, ragged {}, backward {}: {} MiB. {}",
                            shape.batch, shape.length, shape.keys(), shape.heads, shape.is_ragged,
                            shape.is_backward, plan.workspace_bytes >> 20, plan.refusal);
    }
  }
  return testing::AssertionSuccess();
}

std::vector<AttentionLoad> loads_of(const std::string& source, std::vector<std::string> keys = {}) {
  keys.insert(keys.end(), {"trainer.precision=bf16", "trainer.accelerator=gpu"});
  return attention_loads(plan::read_config(source, keys, false, built_in_families(), silent_console()));
}

std::vector<AttentionLoad> loads_of_model(const char* json, std::vector<std::string> keys) {
  const TemporaryFolder folder;
  keys.emplace_back("model={global_batch_size: 1, micro_batch_size: 1}");
  return loads_of(folder.write("config.json", json), keys);
}

std::vector<int32_t> whole_samples(const AttentionLoad& load) {
  std::vector<int32_t> offsets;
  for (int64_t sample = 0; sample <= load.whole_samples; ++sample)
    offsets.push_back(static_cast<int32_t>(sample * load.longest));
  return offsets;
}

TEST(RealCudnn, TakesEachShippedPretrainingConfig) {
  for (const std::string name : {"quickstart", "small_recipe", "gpt2_124m", "llama_8b", "llama_70b"}) {
    const AttentionLoad load = loads_of(source_path("configs/" + name + ".yaml")).front();
    EXPECT_TRUE(takes(kH100, load, false, whole_samples(load))) << name;
    EXPECT_TRUE(takes(kA100, load, false, whole_samples(load))) << name;
    EXPECT_TRUE(takes(kH100, load, true, {0, static_cast<int32_t>(load.longest)})) << name;
  }
}

TEST(RealCudnn, TakesRaggedBatchesOfEveryBucketOnHopper) {
  // The bases of the shipped tuning configs, which are GPT-2 on two tensor ranks and SmolLM2-135M; Llama 1B;
  // and a head size that is no multiple of 16.
  for (const AttentionLoad& load : {AttentionLoad{DType::BFloat16, 6, 6, 64, 256},
                                    {DType::BFloat16, 9, 3, 64, 1024},
                                    {DType::BFloat16, 32, 8, 64, 8192},
                                    {DType::Float16, 8, 2, 72, 128}}) {
    for (int64_t length = 0; length < load.longest;) {
      length = cuda::length_bucket(length + 1);
      EXPECT_TRUE(takes(kH100, load, true, {0, static_cast<int32_t>(length)}));
    }
  }
}

// Gemma 3's windowed layers, and Mistral's.
TEST(RealCudnn, TakesSlidingWindowsOnHopper) {
  for (const AttentionLoad& load : {AttentionLoad{DType::BFloat16, 4, 1, 256, 2048, 2, false, {512, 0.0625F}},
                                    {DType::BFloat16, 32, 8, 128, 8192, 1, false, {4096}}}) {
    EXPECT_TRUE(takes(kH100, load, false, whole_samples(load)));
    EXPECT_TRUE(takes(kH100, load, true, {0, static_cast<int32_t>(load.longest)}));
  }
}

TEST(RealCudnn, TakesTheTilesOfLlama8BAt128k) {
  const AttentionLoad load = loads_of(source_path("configs/llama_8b_128k.yaml")).front();
  ASSERT_EQ(load.longest, 131072);
  for (const DescribedGpu& gpu : {kH100, kA100}) EXPECT_TRUE(takes(gpu, load, false, whole_samples(load)));
}

TEST(RealCudnn, TakesLlama405BOnEightTensorRanks) {
  const AttentionLoad load =
      loads_of_model(R"({"model_type": "llama", "num_hidden_layers": 126, "hidden_size": 16384,
          "intermediate_size": 53248, "num_attention_heads": 128, "num_key_value_heads": 8,
          "max_position_embeddings": 131072})",
                     {"trainer.devices=8", "model={tensor_model_parallel_size: 8, encoder_seq_length: 8192}"})
          .front();
  ASSERT_EQ(load.heads, 16);
  EXPECT_TRUE(takes(kH100, load, false, whole_samples(load)));
  EXPECT_TRUE(takes(kH100, load, true, {0, 6000, 6000 + 131072}));
}

// Both have a windowed kind of layer and a full one. The ragged batch has a short segment and a tiled one.
TEST(RealCudnn, TakesGptOssAndTheCapsOfGemma2) {
  for (const char* model : {R"({"model_type": "gpt_oss"})", R"({"model_type": "gemma2"})"}) {
    const std::vector<AttentionLoad> loads = loads_of_model(model, {"model.encoder_seq_length=8192"});
    ASSERT_EQ(loads.size(), 2);
    for (const AttentionLoad& load : loads) {
      ASSERT_TRUE(load.has_sinks || load.rules.cap > 0);
      EXPECT_TRUE(takes(kH100, load, false, whole_samples(load))) << model;
      EXPECT_TRUE(takes(kH100, load, true, {0, 5000, 5000 + 32768})) << model;
    }
  }
}

TEST(RealCudnn, TakesBraidsDropoutMaskButNotInTheTilesOfAWindow) {
  AttentionLoad gpt2{DType::BFloat16, 12, 12, 64, 1024, 16, true};
  for (const DescribedGpu& gpu : {kH100, kA100}) EXPECT_TRUE(takes(gpu, gpt2, false, whole_samples(gpt2)));
  EXPECT_TRUE(takes(kH100, gpt2, true, {0, 200, 200 + 32768}));
  gpt2.rules.window = 128;
  EXPECT_TRUE(mentions(takes(kH100, gpt2, true, {0, 32768}).message(), {"Bottom right"}));
}

// `braid plan` knows these limits without asking cuDNN.
TEST(RealCudnn, RefusesHeadsAbove256OnHopperAndAbove128OnAmpere) {
  for (const auto& [gpu, size] : {std::pair{kH100, 264}, {kA100, 136}, {kH100, 36}})
    EXPECT_TRUE(
        mentions(takes(gpu, {DType::BFloat16, 2, 2, size}, false, {0, 128}).message(), {"hidden_dim"}));
}

TEST(RealCudnn, TakesTheTrialsButNoRaggedBatchOnAmpere) {
  const AttentionLoad trial{DType::BFloat16, 4, 2, 64};
  EXPECT_TRUE(takes(kH100, trial, false, {0, 192, 384}));
  EXPECT_TRUE(takes(kH100, trial, true, {0, 1, 150, 333}));
  EXPECT_TRUE(takes(kA100, trial, false, {0, 192, 384}));
  EXPECT_TRUE(mentions(takes(kA100, trial, true, {0, 1, 150, 333}).message(), {"SM8X"}));
}

// Whether cuDNN takes a paged plan, with a workspace that is small beside the cache.
testing::AssertionResult takes(const DescribedGpu& gpu, const cuda::PagedShape& shape) {
  const cuda::FusedPlan plan = plan_for_described_gpu(shape, gpu.json(), gpu.sm_version);
  if (plan.refusal.empty() && plan.workspace_bytes <= 64 << 20) return testing::AssertionSuccess();
  return testing::AssertionFailure() << fmt::format("{} x {} queries of {} keys on SM {}: {} MiB. {}",
                                                    shape.batch, shape.queries, shape.keys, gpu.sm_version,
                                                    plan.workspace_bytes >> 20, plan.refusal);
}

TEST(RealCudnn, TakesEveryPagedPlanOfLlama8BWithTheDefaultLimits) {
  const cuda::PagedShape llama{DType::BFloat16, 32, 8, 128};
  for (const DescribedGpu& gpu : {kH100, kA100}) {
    for (const cuda::PagedShape& shape : llama.sizes_up_to(64, 512, 65536)) {
      EXPECT_TRUE(takes(gpu, shape));
      if (shape.queries == 64) {
        EXPECT_TRUE(takes(gpu, shape.for_single_queries()));
      }
    }
  }
}

// GPT-2, and the windowed layers of Gemma 3 and of gpt-oss.
TEST(RealCudnn, TakesPagesWithWindowsAndSinksButNoSinksForSingleQueries) {
  for (const cuda::PagedShape& kind : {cuda::PagedShape{DType::Float16, 12, 12, 64},
                                       {DType::BFloat16, 4, 1, 256, {512, 0.0625F}},
                                       {DType::BFloat16, 64, 8, 64, {128}, true}}) {
    const cuda::PagedShape shape = kind.sized_for(1, 1, 1024);
    for (const DescribedGpu& gpu : {kH100, kA100}) {
      EXPECT_TRUE(takes(gpu, shape));
      const testing::AssertionResult single = takes(gpu, shape.for_single_queries());
      EXPECT_EQ(static_cast<bool>(single), !kind.has_sinks) << single.message();
    }
  }
}

}  // namespace
}  // namespace braid::test
