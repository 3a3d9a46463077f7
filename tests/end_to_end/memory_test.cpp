// Fitting a run in memory, from the command line, and the shipped layouts of the largest models.
#include <fmt/core.h>

#include "tests/support/tiny_program.h"

namespace braid::test {
namespace {

using Fitting = TinyProgramTest;

TEST_F(Fitting, ARunSaysWhatItChoseAndStoresAuto) {
  EXPECT_TRUE(mentions(braid("train tiny.yaml").out, {"memory  no recompute, in micro-batches of 8"}));
  EXPECT_TRUE(mentions(read_bytes(folder / "runs/tiny/config.yaml"),
                       {"activations_checkpoint_granularity: auto", "micro_batch_size: 8"}));
}

TEST_F(Fitting, WhatCannotFitIsRefusedBeforeTheDataIsRead) {
  const std::string train = "train tiny.yaml model.data.data_prefix=absent.txt ";
  EXPECT_TRUE(is_refused(
      train + "'model={ffn_hidden_size: 50000, global_batch_size: 131072, micro_batch_size: 131072}'",
      {"does not fit in memory", "It fits with model.micro_batch_size=1"}));
  EXPECT_TRUE(is_refused(train + "model.hidden_size=1048576", {"does not fit in memory", "a smaller model"}));
}

TEST_F(Fitting, MomentsInBf16ResumeWithTheSameBitsInAnotherLayout) {
  const std::string train = "train tiny.yaml trainer.exact=true model.optim.dtype=bf16 ";
  ASSERT_TRUE(succeeds(train + "name=one"));
  EXPECT_TRUE(
      mentions(braid(train + "name=moved trainer.max_time=0" + kEightRanks).out, {"stopped after step 1"}));
  EXPECT_TRUE(mentions(braid(train + "name=moved trainer.devices=4 'model={fsdp: true, "
                                     "fsdp_sharding_strategy: hybrid, fsdp_shard_size: 2}'")
                           .out,
                       {"resuming from", "within groups of 2"}));
  EXPECT_TRUE(weights("moved") == weights("one"));
  ASSERT_TRUE(succeeds(train + "name=wide model.optim.dtype=fp32"));
  EXPECT_FALSE(weights("wide") == weights("one"));
}

TEST_F(Fitting, TheLargestShippedConfigsFitTheirDevices) {
  for (const auto& [name, size] :
       {std::pair{"llama_405b", "405.85B"}, {"qwen3_235b_a22b", "235.09B"}, {"deepseek_v3", "671.03B"}}) {
    const Outcome plan = braid(fmt::format("plan '{}/{}.yaml'", source_path("configs"), name));
    EXPECT_TRUE(mentions(plan.out, {size, "estimate"})) << plan.err;
    EXPECT_EQ(plan.out.find("does not fit"), std::string::npos) << name;
  }
}

}  // namespace
}  // namespace braid::test
