// Recompute of some layers, uneven chunks, hybrid FSDP, the experts' own tensor size and moments in bf16:
// what each saves, and that none changes what a run computes.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "distopt/moments.h"
#include "megatron_core/backend/cpu/cpu_backend.h"
#include "tests/support/helpers.h"
#include "tests/support/tiny_run.h"
#include "training/engine/dry_run.h"
#include "training/engine/fit.h"
#include "training/plan/layouts.h"
#include "training/plan/search.h"

namespace braid::test {
namespace {

using Overrides = std::vector<std::string>;

plan::Plan plan_for(const RunConfig& config) { return plan::dry_run(config).value_or(plan::Plan()); }
plan::StagePlan first_stage_of(const Overrides& overrides) {
  return plan_for(tiny_run(overrides).config).stages.at(0);
}
double bytes_for(Purpose purpose, const Overrides& overrides) {
  return static_cast<double>(first_stage_of(overrides).memory.at_peak[static_cast<size_t>(purpose)]);
}

constexpr const char* kDeepModel =
    "model={num_layers: 8, hidden_size: 64, ffn_hidden_size: 256, encoder_seq_length: 256}";

TEST(MemorySavings, EachRecomputedLayerTakesLessMemoryAndMoreWork) {
  const auto with = [](const std::string& keys) {
    return first_stage_of({kDeepModel, "model={activations_checkpoint_granularity: full, " + keys + "}"});
  };
  plan::StagePlan before = first_stage_of({kDeepModel});
  for (const int layers : {1, 3, 6}) {
    const plan::StagePlan stage = with(fmt::format("activations_checkpoint_num_layers: {}", layers));
    EXPECT_LT(stage.memory.peak, before.memory.peak);
    EXPECT_GT(stage.step.flops, before.step.flops);
    before = stage;
  }
  EXPECT_EQ(with("activations_checkpoint_num_layers: 1, activations_checkpoint_method: uniform").step.flops,
            with("seed: 1").step.flops);
}

TEST(MemorySavings, TheEmbeddingsAndTheOutputLayerMayHaveChunksOfTheirOwn) {
  const RunConfig config =
      tiny_run(layout(1, 1, 16, {"model={num_layers: 126, virtual_pipeline_model_parallel_size: 8}"})).config;
  for (int stage = 0; stage < 16; ++stage) {
    for (int chunk = 0; chunk < 8; ++chunk)
      EXPECT_EQ(config.layers_of(stage)[chunk].size(), (stage + 16 * chunk) % 127 == 0 ? 0 : 1);
  }
  EXPECT_TRUE(verifies(layout(
      1, 1, 2, {"model={num_layers: 2, virtual_pipeline_model_parallel_size: 2}", "trainer.exact=true"})));
  EXPECT_THROW(tiny_run(layout(1, 1, 2, {"model={num_layers: 3, virtual_pipeline_model_parallel_size: 3}"})),
               InputError);
}

TEST(MemorySavings, HybridFsdpShardsWithinItsGroups) {
  const std::string hybrid = "model={fsdp: true, fsdp_sharding_strategy: hybrid}";
  const double of_two = bytes_for(Purpose::Weights, layout(1, 2, 1, {kDeepModel, "model.fsdp=true"}));
  EXPECT_EQ(bytes_for(Purpose::Weights, layout(1, 6, 1, {kDeepModel, hybrid, "model.fsdp_shard_size=2"})),
            of_two);
  EXPECT_EQ(bytes_for(Purpose::Weights, layout(1, 2, 1, {kDeepModel, hybrid, "trainer.num_nodes=3"})),
            of_two);
  for (const char* more : {"trainer.exact=true", "model.optim.name=muon",
                           "model={num_moe_experts: 6, expert_model_parallel_size: 3}"})
    EXPECT_TRUE(verifies(layout(1, 6, 1, {hybrid, "model.fsdp_shard_size=2", more}))) << more;
}

TEST(MemorySavings, ExpertsTakeATensorSizeOfTheirOwn) {
  for (const char* sizes :
       {"expert_tensor_parallel_size: 1, expert_model_parallel_size: 4",
        "expert_tensor_parallel_size: 2, expert_model_parallel_size: 2, sequence_parallel: true",
        "expert_tensor_parallel_size: 1, optim: {distributed: true, name: muon}"}) {
    for (const char* mode : {"trainer.exact=false", "trainer.exact=true"})
      EXPECT_TRUE(verifies(layout(4, 1, 1, {fmt::format("model={{num_moe_experts: 4, {}}}", sizes), mode})))
          << sizes << mode;
  }
}

TEST(MemorySavings, TheTensorRanksTogetherSendEachTokenOnce) {
  const auto sent = [](int tensor, int expert_tensor) {
    return tensor *
           first_stage_of(
               layout(tensor, 2, 1,
                      {kDeepModel,
                       "model={hidden_size: 1024, num_moe_experts: 4, expert_model_parallel_size: 2}",
                       fmt::format("model.expert_tensor_parallel_size={}", expert_tensor)}))
               .step.bytes_on(Axis::Expert);
  };
  for (const int expert_tensor : {1, 2, 4}) EXPECT_NEAR(sent(4, expert_tensor) / sent(1, 1), 1, 0.01);
}

TEST(MemorySavings, MomentsInBf16TakeHalfAndKeepTheirBitsInAnyLayout) {
  const std::string narrow = "model.optim.dtype=bf16";
  EXPECT_NEAR(bytes_for(Purpose::OptimizerState, {kDeepModel, narrow}) /
                  bytes_for(Purpose::OptimizerState, {kDeepModel}),
              0.5, 0.01);
  for (const char* rule :
       {"model.optim.name=adamw", "model.optim.name=muon", "model.optim={name: sgd, momentum: 0.9}"}) {
    EXPECT_TRUE(verifies(layout(2, 3, 1, {narrow, rule, "model.fsdp=true", "trainer.exact=true"}))) << rule;
    EXPECT_TRUE(verifies(layout(2, 2, 1, {narrow, rule, "model.optim.distributed=true"}))) << rule;
  }
}

// Rounded to the nearest, these values would all stay 1.
TEST(MemorySavings, RandomRoundingKeepsASlowDecay) {
  Device device(make_cpu_backend({.threads = 1}));
  const Piece block{"weight", {3, 67}, {5, 69}};
  const Tensor stored = device.cast(device.upload(std::vector(block.size(), 1.F)), DType::BFloat16);
  for (int64_t step = 1; step <= 500; ++step) {
    const Tensor values = device.cast(stored, DType::Float32);
    device.scale(values, 0.999F);
    round_moment(device, RandomKey{1}.derive(step), "moment2", block, values, stored);
  }
  const std::vector<float> found = device.download(stored);
  EXPECT_NEAR(std::reduce(found.begin(), found.end(), 0.0) / static_cast<double>(found.size()),
              std::pow(0.999, 500), 0.002);
}

TEST(AutomaticFit, TakesTheLeastRecomputeAndThenTheLargestMicroBatch) {
  const RunConfig open = tiny_run({kDeepModel, "model.micro_batch_size=null"}).config;
  const auto peak_of = [](const std::string& keys) {
    return first_stage_of({kDeepModel, "model={" + keys + "}"}).memory.peak;
  };
  const auto chosen = [&](int64_t bytes) {
    RunConfig config = open;
    const bool fits = plan::fit_to_memory(config, bytes).has_value();
    return fmt::format("{}, {}, {}", plan::describe_recompute(config.trainer),
                       config.trainer.micro_batch_size, fits);
  };
  EXPECT_EQ(chosen(INT64_MAX), "no recompute, 6, true");
  EXPECT_EQ(chosen(peak_of("micro_batch_size: 3")), "no recompute, 3, true");
  EXPECT_EQ(chosen(peak_of("micro_batch_size: 1") * 99 / 100), "selective recompute, 1, true");
  EXPECT_EQ(chosen(peak_of("activations_checkpoint_granularity: full, activations_checkpoint_num_layers: 3")),
            "full recompute of 3 layers on each stage, 1, true");
  EXPECT_EQ(chosen(1), "full recompute, 1, false");
}

TEST(AutomaticFit, KeepsTheMicroBatchOfAResumedRun) {
  RunConfig config = tiny_run({kDeepModel, "model.micro_batch_size=null"}).config;
  config.trainer.earlier_micro_batch = config.trainer.micro_batch_size;
  EXPECT_TRUE(plan::fit_to_memory(config, plan_for(config).peak_bytes() / 2));
  EXPECT_EQ(config.trainer.micro_batch_size, 6);
}

TEST(AutomaticFit, NamesOnlyTheOverridesThatAreNeeded) {
  const Overrides wide =
      layout(1, 4, 1, {"model={hidden_size: 512, activations_checkpoint_granularity: none}"});
  const RunConfig config = tiny_run(wide).config;
  EXPECT_TRUE(plan::describe_misfit(config, plan_for(config).peak_bytes() * 3 / 4)
                  .ends_with("It fits with model.optim.distributed=true"));
  EXPECT_TRUE(mentions(plan::describe_misfit(config, 1000), {"more devices"}));
}

// The time of the fastest way to run the config's layout, by dry runs of all ways.
double fastest_by_trying(RunConfig config, const plan::Cluster& cluster) {
  double fastest = INFINITY;
  for (const int64_t micro_batch : {1, 2}) {
    config.trainer.micro_batch_size = micro_batch;
    for (const int sharding : {0, 1, 2}) {
      RunConfig fitted = config;
      fitted.optimizer.fsdp = sharding > 0;
      fitted.optimizer.fsdp_strategy = sharding == 1 ? FsdpStrategy::Gradients : FsdpStrategy::Full;
      if (!plan::fit_to_memory(fitted, cluster.memory_bytes())) continue;
      fastest = std::min(fastest, plan::estimate_step_seconds(plan_for(fitted), config.layout, cluster));
    }
  }
  return fastest;
}

TEST(LayoutSearch, FindsWhatTryingEveryLayoutFinds) {
  for (const char* experts : {"null", "4"}) {
    RunConfig config =
        tiny_run({"model={num_layers: 4, hidden_size: 2048, ffn_hidden_size: 8192, encoder_seq_length: 1024, "
                  "global_batch_size: 16, optim: {distributed: true}}",
                  "trainer.precision=bf16", fmt::format("model.num_moe_experts={}", experts)})
            .config;
    const plan::Cluster cluster{
        .devices = 4, .devices_per_node = 2, .memory_gb = experts[0] == '4' ? 3.6 : 1.4};
    const double found = plan::search(config, cluster, silent_console()).front().step_seconds;
    for (const Layout& each : plan::layouts_for(config, cluster)) {
      config.layout = each;
      EXPECT_GE(fastest_by_trying(config, cluster), 0.99 * found) << each.grid().describe();
    }
  }
}

}  // namespace
}  // namespace braid::test
