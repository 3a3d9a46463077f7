// DoRA, IA3 and selective tuning on routed experts, as a user runs them.
#include "tests/support/tuning_program.h"

namespace braid::test {
namespace {

class ExpertAdapters : public TuningTest {
 protected:
  void SetUp() override {
    make_base(kLlama + std::string(" 'model={num_moe_experts: 4, moe_ffn_hidden_size: 20}'"));
  }
};

// `export --merge` applies each method's formula on the host, so it is a second implementation.
TEST_F(ExpertAdapters, AreStoredAndMergedUnderATypeThatPeftRefuses) {
  expect_round_trip("dora", "lora, lora_tuning: {use_dora: true, dora_on_experts: true, adapter_dim: 3}",
                    true);
  expect_round_trip("ia3", "ia3, ia3_tuning: {routed_experts: true}", true);
  EXPECT_EQ(stored("runs/dora/final").config["peft_type"], "BRAID_LORA");
  const peft::StoredAdapter ia3 = stored("runs/ia3/final");
  EXPECT_EQ(ia3.config["peft_type"], "BRAID_IA3");
  const auto& factors = ia3.tensors.at("base_model.model.model.layers.0.mlp.experts.down_proj.ia3_l");
  EXPECT_EQ(factors.shape, (std::vector<int64_t>{4, 20}));
  EXPECT_LT(std::ranges::count(factors.values, 1.F), 41);
}

TEST_F(ExpertAdapters, StayWithinPeftUnlessAsked) {
  const std::string dora =
      "train tune.yaml model.peft.peft_scheme=lora model.peft.lora_tuning.use_dora=true ";
  EXPECT_TRUE(is_refused(dora + "model.peft.lora_tuning.target_modules=[all]",
                         {"peft cannot load", "dora_on_experts"}));
  EXPECT_TRUE(is_refused("train tune.yaml model.peft.peft_scheme=ia3", {"ia3_tuning.routed_experts"}));
  ASSERT_TRUE(succeeds(dora + "name=plain"));
  EXPECT_EQ(stored("runs/plain/final").config["peft_type"], "LORA");
}

TEST_F(ExpertAdapters, TuneSomeExpertsOfAStack) {
  expect_round_trip(
      "some", "selective, selective_tuning: {tunable_base_param_names: [experts.1, experts.3.w3]}", true);
  std::vector<std::string> names;
  for (const auto& [name, tensor] : stored("runs/some/final").tensors) {
    if (const size_t at = name.find("layers.0.mlp."); at != std::string::npos)
      names.push_back(name.substr(at + 13));
  }
  EXPECT_EQ(names, (std::vector<std::string>{"experts.1.down_proj.weight", "experts.1.gate_proj.weight",
                                             "experts.1.up_proj.weight", "experts.3.up_proj.weight.tuned"}));
}

}  // namespace
}  // namespace braid::test
