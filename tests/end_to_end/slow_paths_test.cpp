// What `braid plan` says of layers that would leave a GPU's fast paths, and what it charges for them.
#include "tests/support/program.h"

namespace braid::test {
namespace {

class SlowPaths : public ProgramTest {
 protected:
  SlowPaths() {
    folder.write("run.yaml", R"(
trainer: {accelerator: gpu, precision: bf16, max_steps: 1}
model: {num_layers: 6, hidden_size: 512, num_attention_heads: 8, encoder_seq_length: 32768,
        global_batch_size: 1, micro_batch_size: 1, data: {data_prefix: unread.txt}}
)");
  }

  std::string text_of(const std::string& keys) { return braid("plan run.yaml " + keys).out; }
  Json json_of(const std::string& keys) { return Json::parse(text_of("--json " + keys)); }
  double seconds_of(const std::string& keys) { return json_of(keys)["estimated_step_s"]; }
};

TEST_F(SlowPaths, AreNoneForLongSequencesCapsOrDropoutOrOnTheCpu) {
  for (const char* keys : {"", "model.attn_logit_softcapping=30", "model.attention_dropout=0.1",
                           "model.kv_channels=256", "trainer.accelerator=cpu trainer.precision=32"})
    EXPECT_EQ(json_of(keys)["slow_paths"], Json::array()) << keys;
}

TEST_F(SlowPaths, AreNamedWithTheirLayersAndCauses) {
  EXPECT_TRUE(mentions(text_of("model.kv_channels=512"),
                       {"slow    in layers 0-5, attention is blocked", "have 512"}));
  EXPECT_TRUE(
      mentions(text_of("trainer.precision=32"), {"no fused attention in fp32", "use no tensor cores"}));
  EXPECT_TRUE(mentions(text_of("trainer.exact=true"), {"attention is blocked", "summed leaf by leaf"}));
  const std::string windows =
      "'model={window_size: [127, 0], window_attn_skip_freq: 3, attention_dropout: 0.1}'";
  EXPECT_TRUE(mentions(text_of(windows), {"in layers 0-1, 3-4, attention is blocked"}));
  EXPECT_EQ(json_of(windows)["slow_paths"][0]["layers"], Json({0, 1, 3, 4}));
  EXPECT_EQ(json_of(windows + " model.encoder_seq_length=4096")["slow_paths"], Json::array());
}

TEST_F(SlowPaths, IncludeExpertsOfOddWidthsAndDeltaNetsWithWideKeys) {
  const std::string experts = "'model={encoder_seq_length: 4096, num_moe_experts: 4, moe_layer_freq: 2}' ";
  const std::string odd = experts + "model.moe_ffn_hidden_size=2044";
  EXPECT_EQ(json_of(experts)["slow_paths"], Json::array());
  EXPECT_TRUE(mentions(text_of(odd), {"in layers 0, 2, 4, experts use no tensor cores", "512 and 2044"}));
  EXPECT_GT(seconds_of(odd), 2 * seconds_of(experts));

  const std::string nets = "'model={encoder_seq_length: 512, linear_attention_freq: 3}' ";
  const std::string wide = nets + "model.linear_key_head_dim=264";
  EXPECT_EQ(json_of(nets)["slow_paths"], Json::array());
  EXPECT_TRUE(mentions(text_of(wide), {"in layers 0-1, 3-4, delta nets take the plain kernel"}));
  EXPECT_GT(seconds_of(wide), 2 * seconds_of(nets));
}

TEST_F(SlowPaths, CostTimeAndNoFlops) {
  const double fast = seconds_of("");
  EXPECT_GT(seconds_of("model.kv_channels=60"), 4 * fast);
  EXPECT_GT(seconds_of("trainer.exact=true"), 4 * fast);
  EXPECT_GT(seconds_of("trainer.precision=32"),
            seconds_of("trainer.precision=32 trainer.matmul_precision=high"));
  EXPECT_EQ(json_of("trainer.precision=32")["ranks"][0]["flops"], json_of("")["ranks"][0]["flops"]);
}

}  // namespace
}  // namespace braid::test
