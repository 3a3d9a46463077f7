// A program with a model of its own: examples/own_model.
#include "megatron_core/io/safetensors.h"
#include "megatron_core/support/text.h"
#include "tests/support/tiny_program.h"

namespace braid::test {
namespace {

class OwnProgram : public TinyProgramTest {
 protected:
  OwnProgram() {
    program = example_path();
    folder.write("tiny.yaml", replace_all(read_bytes(folder / "tiny.yaml"), "  hidden_dropout: 0.1\n", ""));
  }

  // Trains runs/tiny/final, and writes tune.yaml, which tunes that model to answer two questions.
  void make_base() {
    ASSERT_TRUE(succeeds("train tiny.yaml model.own.dropout=0.05"));
    folder.write("examples.jsonl", times(4, R"({"input": "1", "output": "milk"})"
                                            "\n"
                                            R"({"input": "2", "output": "wall"})"
                                            "\n"));
    folder.write("tune.yaml", R"(trainer: {precision: 32, max_steps: 80}
model:
  restore_from_path: runs/tiny/final
  global_batch_size: 8
  data: {train_ds: examples.jsonl, validation_ds: examples.jsonl}
  optim: {lr: 1e-2}
)");
  }
  std::string answer(const std::string& model) const { return braid("generate --prompt 2 " + model).out; }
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
  EXPECT_TRUE(is_refused("train tiny.yaml model.hidden_dropout=0.1",
                         {"model.hidden_dropout", "this program has its own model"}));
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

TEST_F(OwnProgram, HasItsOwnKeys) {
  EXPECT_TRUE(
      mentions(braid("train --help").out, {"parallel_blocks train run.yaml", "model.own.dropout = 0"}));
  EXPECT_TRUE(
      mentions(braid(std::string("plan tiny.yaml --json") + kEightRanks).out, {"blocks.0.norm.weight"}));
  EXPECT_TRUE(is_refused("train tiny.yaml model.own.dropout=1", {"dropout of blocks.0 is 1"}));
  EXPECT_TRUE(is_refused("train tiny.yaml model.own.gate_fusion=1", {"no key model.own.gate_fusion"}));
}

TEST_F(OwnProgram, IsRestoredAndGeneratesWhatItWasTaught) {
  make_base();
  EXPECT_TRUE(
      is_refused("train tune.yaml model.own.dropout=0.3", {"model.own.dropout = 0.3", "the model has 0.05"}));
  ASSERT_TRUE(succeeds("train tune.yaml"));
  EXPECT_EQ(answer("runs/tune"), " wall");
  ASSERT_TRUE(succeeds("export runs/tune/checkpoints/step-00000080 --out exported"));
  EXPECT_TRUE(read_bytes(folder / "exported/model.safetensors") == weights("tune"));

  folder.write("gpt2/config.json", R"({"model_type": "gpt2"})");
  EXPECT_TRUE(is_refused("generate gpt2 --prompt a", {"gpt2", "this program has parallel_blocks"}));
}

TEST_F(OwnProgram, TakesAdaptersAndPromptsInAnyLayoutAndMergesThem) {
  make_base();
  const std::string lora = " model.peft.peft_scheme=lora model.peft.lora_tuning.target_modules=";
  for (const std::string& method :
       {lora + "[all] model.peft.lora_tuning.use_dora=true", lora + "[q,down,output]",
        std::string(" model.peft.peft_scheme=prompt model.peft.prompt_tuning.init_text=ab"),
        std::string(" model.peft.peft_scheme=selective "
                    "model.peft.selective_tuning.tunable_base_param_names=[norm]")}) {
    EXPECT_TRUE(succeeds("verify tune.yaml" + method + kEightRanks)) << method;
  }
  ASSERT_TRUE(succeeds("train tune.yaml" + lora + "[all]"));
  ASSERT_TRUE(succeeds("export runs/tune --merge --out merged"));
  EXPECT_EQ(answer("runs/tune"), " wall");
  EXPECT_EQ(answer("merged"), " wall");

  ASSERT_TRUE(succeeds("train tune.yaml name=head trainer.max_steps=1" + lora + "[output]"));
  EXPECT_TRUE(is_refused("export runs/head --merge --out untied", {"always ties its output layer"}));
}

TEST_F(OwnProgram, GivesRolesToMethodsThatChooseTheirOwnTargets) {
  make_base();
  for (const std::string scheme : {"lora", "ia3", "adapter"})
    EXPECT_TRUE(succeeds("verify tune.yaml model.peft.peft_scheme=" + scheme + kEightRanks)) << scheme;
}

}  // namespace
}  // namespace braid::test
