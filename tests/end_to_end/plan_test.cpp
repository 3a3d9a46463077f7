// `braid plan`, and how its numbers compare with a real run's.
#include <algorithm>
#include <filesystem>

#include "megatron_core/support/text.h"
#include "tests/support/program.h"
#include "tests/support/tiny_run.h"
#include "training/plan/search.h"

namespace braid::test {
namespace {

using Texts = std::vector<std::string>;

class FullSamples final : public Dataset {
 public:
  int64_t size() const override { return 1000; }
  Sample sample(int64_t /*index*/) const override {
    return Sample::of(std::vector(64, 1), std::vector(64, 2));
  }
};

TEST(DryRun, NeedsTheMemoryAndSendsTheBytesOfARealRun) {
  for (Texts overrides :
       {layout(1, 1, 1),
        layout(2, 2, 2,
               {"model={sequence_parallel: true, optim: {distributed: true}}", "trainer.precision=bf16"}),
        layout(1, 3, 2, {"model={fsdp: true, pipeline_schedule: zero_bubble}", "trainer.precision=16"}),
        layout(2, 1, 2,
               {"model={virtual_pipeline_model_parallel_size: 2, activations_checkpoint_granularity: full}"}),
        layout(2, 4, 1, {"model={context_parallel_size: 2, sequence_parallel: true, num_query_groups: 1}"}),
        layout(1, 2, 4,
               {"model={fsdp: true, peft: {peft_scheme: lora, lora_tuning: {layer_selection: [3]}}}"})}) {
    SCOPED_TRACE(join(overrides, " "));
    overrides.emplace_back("model={num_layers: 4, hidden_size: 64, encoder_seq_length: 64}");
    const braid::Run run = tiny_run(overrides);
    const plan::Plan plan = plan::dry_run(run.config).value_or(plan::Plan());
    with_engines(run, [&](Engine& engine, const RankContext& context) {
      const RankGroups& groups = context.groups;
      const plan::StagePlan& stage = plan.stages.at(groups.pipeline().rank());
      const auto sent = [&] {
        std::array<int64_t, kAxes.size()> bytes{};
        for (const Axis axis : kReportedAxes) bytes[static_cast<size_t>(axis)] = groups.bytes_sent(axis);
        return bytes;
      };
      const GlobalBatch batch = load_batch(FullSamples(), {0, 12}, 1, groups);
      engine.train_step(batch, 1, 0.01);
      const auto before = sent();
      engine.train_step(batch, 2, 0.01);
      if (groups.tensor().rank() != groups.tensor().size() - 1) return;
      EXPECT_NEAR(
          static_cast<double>(context.device.pool().usage().peak) / static_cast<double>(stage.memory.peak), 1,
          0.01);
      for (size_t axis = 0; axis < before.size(); ++axis)
        EXPECT_EQ(sent()[axis] - before[axis], stage.step.bytes[axis]);
    });
  }
}

// Every token takes every expert, so the real routing is balanced too.
TEST(DryRun, KnowsExpertRanksUnderBalancedRouting) {
  const braid::Run run = tiny_run(layout(1, 4, 1,
                                         {"model={num_moe_experts: 4, moe_router_topk: 4, "
                                          "expert_model_parallel_size: 2, encoder_seq_length: 64}"}));
  const plan::StagePlan stage = plan::dry_run(run.config).value_or(plan::Plan()).stages.at(0);
  with_engines(run, [&](Engine& engine, const RankContext& context) {
    engine.train_step(load_batch(FullSamples(), {0, 12}, 1, context.groups), 1, 0.01);
    EXPECT_NEAR(
        static_cast<double>(context.device.pool().usage().peak) / static_cast<double>(stage.memory.peak), 1,
        0.01);
    EXPECT_NEAR(
        static_cast<double>(context.groups.bytes_sent(Axis::Expert)) / stage.step.bytes_on(Axis::Expert), 1,
        1e-3);
  });
}

TEST(ContextRanks, FourOfThemEachKeepUnderThreeTenthsOfTheActivations) {
  const auto activations = [](int ranks) {
    const braid::Run run = tiny_run(
        layout(1, ranks, 1,
               {fmt::format("model.context_parallel_size={}", ranks),
                "model={num_layers: 8, hidden_size: 64, ffn_hidden_size: 256, encoder_seq_length: 64}"}));
    std::vector<int64_t> bytes(ranks);
    with_engines(run, [&](Engine& engine, const RankContext& context) {
      engine.train_step(load_batch(FullSamples(), {0, 4}, 4, context.groups), 1, 0.01);
      bytes[context.groups.world().rank()] =
          context.device.pool().usage().at_peak[static_cast<size_t>(Purpose::Activations)];
    });
    return static_cast<double>(std::ranges::max(bytes));
  };
  EXPECT_NEAR(activations(4) / activations(1), 0.275, 0.025);
}

class Plan : public ProgramTest {
 protected:
  Json planned(const std::string& arguments) const {
    const Outcome outcome = braid("plan --json " + arguments);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return parse_json(outcome.out, "stdout");
  }

  static int64_t peak_of(const Json& plan) {
    int64_t peak = 0;
    for (const Json& rank : plan["ranks"]) peak = std::max<int64_t>(peak, rank["peak_bytes"]);
    return peak;
  }

  const std::string gpt2 = "'" + source_path("configs/gpt2_124m.yaml") + "' ";
};

TEST_F(Plan, CountsGpt2sFlopsAndState) {
  const Json rank = planned(gpt2)["ranks"][7];
  const double matrices = 12.0 * 12 * 768 * 768 + 50257 * 768;
  const double attention = 12.0 * 7 * 768 * 1025;  // for each token: seven products over half of the keys
  EXPECT_EQ(rank["flops"], 64 * 1024 * (6 * matrices + attention));
  EXPECT_EQ(rank["parameters"], 124'439'808);
  EXPECT_NEAR(rank["bytes_at_peak"]["optimizer"], 124'439'808 * 12.0 / 8, 1e5);
  EXPECT_NEAR(rank["bytes_sent"]["data"], 124'439'808 * 6.0 * 7 / 8, 1e5);
}

TEST_F(Plan, GivesEachReductionOneOwner) {
  for (const bool distributed : {false, true}) {
    const Json plan =
        planned(gpt2 + "model.tensor_model_parallel_size=2 model.pipeline_model_parallel_size=2 " +
                fmt::format("model.sequence_parallel=true model.optim.distributed={}", distributed));
    std::map<std::string, std::string> owners;
    for (const Json& reduction : plan["reductions"]) {
      for (const Json& name : reduction["parameters"])
        owners[name.get<std::string>() + " " + reduction["group"].get<std::string>()] += reduction["owner"];
    }
    EXPECT_EQ(owners["model.norm.weight tensor"], distributed ? "distopt" : "model");
    EXPECT_EQ(owners["model.norm.weight data"], "distopt");
    EXPECT_EQ(owners["model.embed_tokens.weight embedding"], distributed ? "distoptdistopt" : "modelmodel");
  }
}

TEST_F(Plan, TakesAClusterThatIsNotThereAndNoData) {
  for (const auto& [name, ranks, size] : {std::tuple{"8b", 64, "8.03B"}, {"70b", 1024, "70.55B"}}) {
    const std::string config = "'" + source_path(fmt::format("configs/llama_{}.yaml", name)) + "'";
    const Json plan = planned(config);
    EXPECT_EQ(plan["ranks"].size(), ranks);
    EXPECT_LT(peak_of(plan), 80e9);
    EXPECT_TRUE(mentions(braid("plan " + config).out,
                         {size, "activations", "owned by distopt", "% idle", "  0     "}));
  }
}

TEST_F(Plan, TakesAModelsConfigAlone) {
  folder.write("model/config.json", R"({"model_type": "llama", "num_hidden_layers": 4, "hidden_size": 64,
      "intermediate_size": 96, "num_attention_heads": 4, "vocab_size": 1000, "max_position_embeddings": 256})");
  const Json whole = planned("model/config.json");
  EXPECT_EQ(whole["ranks"][0]["parameters"], 2 * 64'000 + 4 * (4 * 64 * 64 + 3 * 64 * 96 + 2 * 64) + 64);
  EXPECT_EQ(planned("model"), whole);
  std::filesystem::copy_file(folder / "model/config.json", folder / "renamed.json");
  EXPECT_EQ(planned("renamed.json"), whole);
  EXPECT_LT(planned("model model.peft.peft_scheme=lora")["ranks"][0]["bytes_at_peak"]["gradients"],
            whole["ranks"][0]["bytes_at_peak"]["gradients"]);
  EXPECT_TRUE(
      is_refused("plan model trainer.devices=3 model.tensor_model_parallel_size=3", {"3 tensor ranks"}));
  folder.write("open.yaml",
               "model: {restore_from_path: model, data: {train_ds: {file_names: \"???\", "
               "concat_sampling_probabilities: \"???\"}}}");
  EXPECT_EQ(planned("open.yaml trainer.precision=bf16"), whole);
  EXPECT_TRUE(is_refused(
      "plan model/config.json model.peft.peft_scheme=prompt model.peft.prompt_tuning.virtual_tokens=256",
      {"no room"}));
  EXPECT_TRUE(is_refused("plan model model.restore_from_path=other", {"cannot name another"}));
  EXPECT_TRUE(succeeds("plan model model.tensor_model_parallel_size=3 --search --devices 2 --memory 1e10"));
  EXPECT_TRUE(is_refused("plan model --devices 3", {"--search"}));
}

TEST_F(Plan, RefusesWhatTrainRefuses) {
  folder.write("short/config.json", R"({"model_type": "mistral", "num_hidden_layers": 1, "hidden_size": 8,
      "num_attention_heads": 2, "num_key_value_heads": 2, "intermediate_size": 8, "max_position_embeddings": 12})");
  folder.write("run.yaml", "model: {encoder_seq_length: 16, data: {data_prefix: text.txt}}");
  for (const std::string command : {"plan run.yaml ", "train run.yaml "}) {
    EXPECT_TRUE(is_refused(command + "model.restore_from_path=short", {"the model's 12 positions"}));
    EXPECT_TRUE(is_refused(command + "model.override_vocab_size=100", {"cannot hold the tokenizer's 257"}));
    EXPECT_TRUE(is_refused(command + "model.data.train_ds=examples.jsonl", {"either text or examples"}));
  }
}

TEST_F(Plan, SearchesForLayoutsThatFitAndPrintsTheirOverrides) {
  const std::string config = gpt2 + "model.global_batch_size=32 model.num_layers=4 ";
  const std::string search = config + "--search --devices 4 --devices-per-node 2 --memory ";
  const Json layouts = planned(search + "0.6")["layouts"];
  ASSERT_GT(layouts.size(), 3);
  EXPECT_TRUE(std::is_sorted(layouts.begin(), layouts.end(), [](const Json& a, const Json& b) {
    return a["estimated_step_s"] < b["estimated_step_s"];
  }));
  for (const Json& found : layouts) {
    EXPECT_EQ(peak_of(planned(config + join(found["overrides"], " "))), found["peak_bytes"]);
    EXPECT_LE(found["peak_bytes"], 0.6e9);
  }
  // With room and free links, the best layout is as fast as plain data parallelism.
  const Json best = planned(search + "80 --link 1e9 --network 1e9 --tflops 1")["layouts"][0];
  const Json plain = planned(config + "trainer.devices=4 --link 1e9 --network 1e9 --tflops 1");
  EXPECT_LE(best["estimated_step_s"], plain["estimated_step_s"].get<double>() + 0.001);
  EXPECT_GT(best["estimated_step_s"], plain["ranks"][0]["flops"].get<double>() / 1e12);
  EXPECT_TRUE(
      mentions(braid("plan " + search + "80").out, {"estimates", "trainer.num_nodes=2 trainer.devices=2"}));
  const Json run = planned(config + "trainer.devices=4 trainer.max_steps=1000 --tflops 1");
  const double step = run["estimated_step_s"], tokens = run["estimated_for_tokens"];
  EXPECT_NEAR(run["estimated_device_hours"], 4 * 1000 * step / 3600, 1e-9);
  EXPECT_NEAR(run["estimated_tokens_per_s"], tokens / 1000 / step, 1e-6);
  EXPECT_TRUE(mentions(braid("plan " + config + "--search").out,
                       {"assumed 32 x", "72 GB for tensors", "device-hours"}));
  EXPECT_TRUE(is_refused("plan " + search + "0.01", {"no layout of 4 devices fits"}));
}

}  // namespace
}  // namespace braid::test
