// examples/own_model: a program with a model of its own.
#include "megatron_core/io/safetensors.h"
#include "tests/support/tiny_program.h"

namespace braid::test {
namespace {

class OwnProgram : public TinyProgramTest {
 protected:
  OwnProgram() { program = example_path(); }
};

TEST_F(OwnProgram, ComputesTheSameInEveryLayout) {
  for (const char* more : {"", " model.fsdp=true model.activations_checkpoint_granularity=full",
                           " model.num_layers=4 model.virtual_pipeline_model_parallel_size=2 "
                           "model.pipeline_schedule=zero_bubble",
                           " model.pipeline_model_parallel_size=1 model.fsdp=true model.num_query_groups=2 "
                           "trainer.precision=bf16"}) {
    EXPECT_TRUE(succeeds(std::string("verify tiny.yaml model.own.dropout=0.2") + kEightRanks + more)) << more;
  }
}

TEST_F(OwnProgram, TrainsResumesInAnotherLayoutAndEvaluatesWhatItWrote) {
  const Outcome stopped = braid(std::string("train tiny.yaml trainer.max_time=0") + kEightRanks);
  EXPECT_EQ(stopped.status, 143);
  EXPECT_TRUE(mentions(stopped.out, {"model.hidden_dropout has no effect: this program has its own model"}));
  EXPECT_TRUE(
      is_refused("train tiny.yaml model.own.dropout=0.5", {"another model", "model.own.dropout was 0"}));
  ASSERT_TRUE(succeeds("train tiny.yaml"));
  EXPECT_LT(metric("tiny", "val_loss").back(), 3.5);

  EXPECT_EQ(load_json(folder / "runs/tiny/final/config.json")["model_type"], "parallel_blocks");
  const SafetensorsReader file(folder / "runs/tiny/final/model.safetensors");
  EXPECT_EQ(file.tensors().at("blocks.1.up.weight").shape, (std::vector<int64_t>{128, 32}));
  const Outcome evaluated = braid("eval tiny.yaml");
  EXPECT_TRUE(mentions(evaluated.out, {"final model"}));
  EXPECT_EQ(report_of(evaluated)["val_loss"], metric("tiny", "val_loss").back());
  EXPECT_TRUE(is_refused("eval tiny.yaml model.num_attention_heads=2", {"another model", "kv_channels"}));
}

TEST_F(OwnProgram, HasItsOwnKeysAndRefusesWhatOnlyTheGptHas) {
  EXPECT_TRUE(mentions(braid("plan --help").out, {"parallel_blocks plan run.yaml", "model.own.dropout = 0"}));
  EXPECT_TRUE(
      mentions(braid(std::string("plan tiny.yaml --json") + kEightRanks).out, {"blocks.0.norm.weight"}));
  EXPECT_TRUE(is_refused("train tiny.yaml model.own.dropout=1", {"dropout of blocks.0 is 1"}));
  EXPECT_TRUE(is_refused("train tiny.yaml model.peft.peft_scheme=lora", {"its own model"}));
  EXPECT_TRUE(is_refused("train tiny.yaml model.own.gate_fusion=1", {"no key model.own.gate_fusion"}));
  EXPECT_TRUE(is_refused("generate runs/tiny", {"no command 'generate'"}));
}

}  // namespace
}  // namespace braid::test
