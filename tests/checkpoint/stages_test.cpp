// Runs whose batch, schedule or data changes on the way.
#include <filesystem>

#include "tests/support/program.h"

namespace braid::test {
namespace {

constexpr const char* kFiveAxes =
    " trainer.devices=16 'model={tensor_model_parallel_size: 2, pipeline_model_parallel_size: 2, "
    "context_parallel_size: 2, expert_model_parallel_size: 2, sequence_parallel: true, optim: {distributed: "
    "true}}'";

class Stages : public ProgramTest {
 protected:
  // Each source has 40 samples of 8 tokens.
  Stages() {
    for (const std::string name : {"a", "b", "c", "held_a", "held_b"}) {
      std::string text;
      for (int number = 0; text.size() < 321; ++number) text += name + std::to_string(number * number);
      folder.write(name + ".txt", text.substr(0, 321));
    }
    folder.write("run.yaml", R"(trainer: {precision: 32, max_steps: 6, val_check_interval: 3}
model:
  num_layers: 2
  hidden_size: 16
  num_attention_heads: 4
  position_embedding_type: rope
  encoder_seq_length: 8
  global_batch_size: 6
  data:
    append_eod: false
    data_prefix: {train: [1, a.txt, 1, b.txt], validation: [1, held_a.txt, 1, held_b.txt]}
  optim: {lr: 1e-2}
)");
  }

  Json last_validation(const std::string& run) const {
    const std::string lines = read_bytes(folder / ("runs/" + run + "/metrics.jsonl"));
    return Json::parse(lines.substr(lines.rfind("\n{")));
  }
  Json manifest(const std::string& run, int step) const {
    return load_json(folder / fmt::format("runs/{}/checkpoints/step-{:08}/manifest.json", run, step));
  }
};

TEST_F(Stages, ABatchRampFollowsTheSamplesAsInMegatron) {
  ASSERT_TRUE(succeeds("train run.yaml model.rampup_batch_size=[2,2,8] trainer.devices=2"));
  EXPECT_EQ(metric("run", "tokens"), (std::vector<double>{16, 16, 32, 48, 48, 48}));
  EXPECT_EQ(metric("run", "tokens_so_far"), (std::vector<double>{16, 32, 64, 112, 160, 208}));
  EXPECT_TRUE(is_refused("train run.yaml name=odd model.rampup_batch_size=[2,3,8]", {"whole increments"}));
}

TEST_F(Stages, EachValidationSourceHasTheLossThatItHasAlone) {
  ASSERT_TRUE(succeeds("train run.yaml trainer.devices=2"));
  const Json reported = last_validation("run");
  double sum = 0;
  for (const std::string name : {"held_a.txt", "held_b.txt"}) {
    const double alone =
        report_of(braid("eval run.yaml model.data.data_prefix.validation=" + name))["val_loss"];
    EXPECT_NEAR(reported["val_loss_by_source"][name].get<double>(), alone, 1e-5);
    sum += alone;
  }
  EXPECT_NEAR(reported["val_loss"].get<double>(), sum / 2, 1e-5);
}

TEST_F(Stages, OtherDataIsRefusedUnlessAStageIsBegun) {
  ASSERT_TRUE(succeeds("train run.yaml"));
  const std::string changed =
      "train run.yaml trainer.max_steps=8 model.data.data_prefix.train=[1,c.txt,2,b.txt]";
  EXPECT_TRUE(is_refused(changed, {"other training data", "trainer.data_stage=2"}));
  EXPECT_TRUE(
      mentions(braid(changed + " trainer.data_stage=2").out, {"b.txt goes on after its first 18 samples"}));
  EXPECT_EQ(metric("run", "data_stage"), (std::vector<double>{2, 2}));
  EXPECT_EQ(manifest("run", 6)["stages"].size(), 1);
  EXPECT_EQ(manifest("run", 8)["stages"].size(), 2);
  EXPECT_TRUE(is_refused("train run.yaml trainer.max_steps=9", {"is from data stage 2"}));
}

// With a rate of 0 and one sample a step, a step's loss tells which sample it had.
TEST_F(Stages, ASourceThatComesBackRepeatsNoSampleAndLeavesNoneOut) {
  const std::string run =
      "train run.yaml model.optim.lr=0 model.global_batch_size=1 trainer.val_check_interval=99 ";
  const std::string sources = " model.data.data_prefix.train=";
  ASSERT_TRUE(succeeds(run + "name=whole trainer.max_steps=40" + sources + "a.txt"));
  ASSERT_TRUE(succeeds(run + "trainer.max_steps=20" + sources + "[1,b.txt,1,a.txt]"));
  ASSERT_TRUE(succeeds(run + "trainer.max_steps=25 trainer.data_stage=2" + sources + "c.txt"));
  ASSERT_TRUE(succeeds(run + "trainer.max_steps=33 trainer.data_stage=3" + sources + "a.txt"));
  ASSERT_TRUE(succeeds(run + "trainer.max_steps=55 trainer.data_stage=3" + sources + "a.txt"));
  const std::vector<double> seen = metric("run", "loss"), epoch = metric("whole", "loss");
  for (const double loss : epoch) EXPECT_EQ(std::ranges::count(seen, loss), std::ranges::count(epoch, loss));
}

TEST_F(Stages, AStageThatChangesNothingLeavesTheRunAsItWas) {
  const std::string run = "train run.yaml model.data.data_prefix.train=a.txt model.optim.name=muon ";
  ASSERT_TRUE(succeeds(run + "name=whole"));
  ASSERT_TRUE(succeeds(run + "trainer.max_steps=3"));
  ASSERT_TRUE(succeeds(run + "trainer.data_stage=2"));
  EXPECT_EQ(metric("run", "loss"), metric("whole", "loss"));
}

TEST_F(Stages, ARunThatIsStoppedAndBranchedInManyLayoutsEndsWithTheBitsOfOneRank) {
  const std::string main =
      "train run.yaml trainer.exact=true trainer.precision=bf16 model.rampup_batch_size=[2,2,8] "
      "model.z_loss_coeff=0.01 model.num_moe_experts=4 'model.optim={name: muon, sched: {name: WSD, "
      "warmup_steps: 2}}' ";
  const auto cool_down = [&](const std::string& from) {
    return main + fmt::format(
                      "name={0}_cool exp_manager.resume_from_checkpoint=runs/{0}/checkpoints/step-00000006 "
                      "trainer.data_stage=2 trainer.max_steps=9 model.optim.sched.decay_steps=3 "
                      "model.encoder_seq_length=16 model.data.data_prefix.train=[1,b.txt,3,c.txt] ",
                      from);
  };
  ASSERT_TRUE(succeeds(main + "name=one"));
  ASSERT_TRUE(mentions(braid(cool_down("one")).out, {"b.txt is cut into other samples"}));
  const std::vector<std::string> layouts{kFiveAxes, " trainer.devices=2 model.fsdp=true"};
  for (const std::string& run : {main + "name=many", cool_down("many")}) {
    for (const std::string& layout : layouts)
      ASSERT_EQ(braid(run + layout + " trainer.max_time=0").status, 143);
    ASSERT_TRUE(succeeds(run + " trainer.devices=4 model.tensor_model_parallel_size=2"));
  }
  const auto weights = [&](const char* run) {
    return read_bytes(folder / fmt::format("runs/{}/final/checksums.txt", run));
  };
  EXPECT_EQ(weights("many_cool"), weights("one_cool"));
  EXPECT_EQ(last_validation("many_cool"), last_validation("one_cool"));
  expect_metric_near("many_cool", "lr", {1e-2, 2e-2 / 3, 1e-2 / 3}, 1e-9);
  EXPECT_EQ(metric("many_cool", "tokens_so_far").back(), 208 + 3 * 6 * 16);
}

}  // namespace
}  // namespace braid::test
