// A quantized base, new tokens, and the parts of a base that train beside an adapter.
#include "tests/support/tuning_program.h"

namespace braid::test {
namespace {

class BaseParts : public TuningTest {
 protected:
  std::vector<float> rows_of(const std::string& model, const std::string& tensor, Range rows) const {
    std::vector<float> values(rows.size() * 48);
    SafetensorsReader(folder / (model + "/model.safetensors")).read(tensor, {rows, {0, 48}}, values);
    return values;
  }

  void write_tagged_pairs() const {
    folder.write("pairs.jsonl", R"({"input": "sun<tag>", "output": "<day>so"})"
                                "\n"
                                R"({"input": "moon<tag>", "output": "lu"})");
  }
};

constexpr const char* kNewTokens = " 'model.tokenizer.added_tokens=[<tag>, <day>]'";
constexpr const char* kEmbedding = "model.embed_tokens.weight";

TEST_F(BaseParts, AQuantizedBaseStaysTheOneThatWasTrainedOn) {
  for (const char* family : {"", kLlama}) {
    make_base(family);
    expect_round_trip("qlora", "qlora, lora_tuning: {target_modules: [all]}", true);
    expect_round_trip("dora", "qlora, modules_to_save: [mlp], lora_tuning: {use_dora: true}", true);
    expect_round_trip("prompt", "prompt, quantize_base: true", false);
    const double quantized = metric("qlora", "val_loss").back();
    const double plain = loss_of("model.peft.restore_from_path=runs/qlora model.peft.quantize_base=false");
    EXPECT_GT(std::abs(plain - quantized), 1e-3);
    EXPECT_EQ(braid("generate runs/qlora --prompt sun: --max-new-tokens 9").out,
              braid("generate runs/qlora-merged --prompt sun: --max-new-tokens 9").out);
  }
}

TEST_F(BaseParts, AllTogetherResumeInAnotherLayoutWithTheSameBits) {
  make_base(kLlama);
  write_tagged_pairs();
  const std::string run = std::string(
                              "train tune.yaml trainer.exact=true 'model.peft={peft_scheme: qlora, "
                              "modules_to_save: [up_proj]}'") +
                          kNewTokens;
  ASSERT_TRUE(succeeds(run + " name=whole"));
  EXPECT_TRUE(
      mentions(braid(run + " name=cut trainer.max_time=0" + kEightRanks).out, {"stopped after step 1"}));
  EXPECT_TRUE(succeeds("generate runs/cut --prompt a --max-new-tokens 1"));
  EXPECT_TRUE(is_refused(run + " name=cut model.peft.peft_scheme=lora", {"another model"}));
  ASSERT_TRUE(
      succeeds(run + " name=cut trainer.devices=8 model.tensor_model_parallel_size=4 model.fsdp=true"));
  EXPECT_EQ(read_bytes(folder / "runs/cut/final/adapter_model.safetensors"),
            read_bytes(folder / "runs/whole/final/adapter_model.safetensors"));
}

TEST_F(BaseParts, ThePlanCountsFourBitsAndAnEighthForEachWeight) {
  folder.write("big/config.json", R"({"model_type": "llama", "num_hidden_layers": 2, "hidden_size": 2048,
      "num_attention_heads": 16, "intermediate_size": 8192, "vocab_size": 16})");
  const auto weight_bytes = [&](const std::string& scheme) {
    const Outcome outcome = braid("plan big/config.json --json model.peft.peft_scheme=" + scheme);
    return Json::parse(outcome.out)["ranks"][0]["bytes_at_peak"]["weights"].get<double>();
  };
  constexpr double kLinearWeights = 2.0 * 2048 * (4 * 2048 + 3 * 8192);
  EXPECT_NEAR(16 - 8 * (weight_bytes("lora") - weight_bytes("qlora")) / kLinearWeights, 4.13, 0.01);
}

TEST_F(BaseParts, SurviveTheirFiles) {
  make_base();
  expect_round_trip("untied", "lora, modules_to_save: [lm_head, ln_f]", true);
  expect_round_trip("tied", "lora, modules_to_save: [wte], ensure_weight_tying: true", true);
  expect_round_trip("biases", "lora, lora_tuning: {bias: all, use_dora: true}", true);
  expect_round_trip("tokens", "adapter, trainable_token_indices: [115, 111, 58]", false);
  expect_round_trip("table", "lora, lora_tuning: {target_modules: [wte]}", true);
  for (const std::string name : {"untied", "tied", "table"})
    EXPECT_EQ(load_json(folder / ("runs/" + name + "-merged/config.json"))["tie_word_embeddings"],
              name == "tied");
}

TEST_F(BaseParts, OnePartOfAFusedLayerTrainsAlone) {
  make_base(kLlama);
  expect_round_trip("part", "selective, selective_tuning: {tunable_base_param_names: [k_proj]}", true);
  for (const std::string name : {"q_proj", "k_proj", "v_proj"}) {
    const std::string tensor = "model.layers.1.self_attn." + name + ".weight";
    EXPECT_EQ(rows_of("runs/part-merged", tensor, {0, 48}) != rows_of("runs/base/final", tensor, {0, 48}),
              name == "k_proj");
  }
}

TEST_F(BaseParts, NewTokensStartFromTheMeanRow) {
  make_base(kLlama);
  write_tagged_pairs();
  ASSERT_TRUE(succeeds(std::string("train tune.yaml model.optim.lr=0") + kNewTokens));
  const std::vector<float> old_rows = rows_of("runs/base/final", kEmbedding, {0, 257});
  const std::vector<float> new_rows = rows_of("runs/tune/final", kEmbedding, {257, 259});
  EXPECT_EQ(rows_of("runs/tune/final", kEmbedding, {0, 257}), old_rows);
  for (size_t at = 0; at < new_rows.size(); ++at) {
    double sum = 0;
    for (size_t row = 0; row < 257; ++row) sum += old_rows[48 * row + at % 48];
    EXPECT_NEAR(new_rows[at], sum / 257, 1e-7);
  }
}

TEST_F(BaseParts, NewTokensTrainUnderAnAdapterAndTravelWithIt) {
  for (const char* tying : {"true", "false"}) {
    make_base(kLlama + std::string(" model.share_embeddings_and_output_weights=") + tying);
    write_tagged_pairs();
    const std::string run =
        std::string(
            " tune.yaml 'model.peft={peft_scheme: lora, lora_tuning: {target_modules: [all]}}' "
            "trainer.max_steps=100 model.optim.lr=1e-2 model.report_validation_metric=true") +
        kNewTokens;
    ASSERT_TRUE(succeeds("train" + run));
    EXPECT_EQ(evaluation(run)["exact_string_match"], 1);
    ASSERT_TRUE(succeeds("export runs/tune --merge --out runs/merged"));
    for (const std::string model : {"runs/tune", "runs/merged"}) {
      EXPECT_EQ(braid("generate " + model + " --prompt 'sun<tag>:' --keep-special-tokens").out, "<day>so");
      EXPECT_EQ(braid("generate " + model + " --prompt 'sun<tag>:'").out, "so");
    }
    EXPECT_EQ(rows_of("runs/merged", kEmbedding, {0, 257}), rows_of("runs/base/final", kEmbedding, {0, 257}));
    EXPECT_NEAR(loss_of("name=on model.peft.restore_from_path=runs/tune"), metric("tune", "val_loss").back(),
                2e-5);
    EXPECT_TRUE(
        is_refused("train tune.yaml name=on model.peft.restore_from_path=runs/tune "
                   "'model.tokenizer.added_tokens=[<more>]'",
                   {"no rows for further tokens"}));
  }
}

TEST_F(BaseParts, AreRefusedWhereTheyCannotWork) {
  make_base(kLlama);
  const auto refused = [&](const std::string& method, const std::string& more, const std::string& part) {
    return is_refused("train tune.yaml 'model.peft={peft_scheme: " + method + "}'" + more, {part});
  };
  EXPECT_TRUE(refused("lora, modules_to_save: [score]", "", "'score'"));
  EXPECT_TRUE(refused("lora, trainable_token_indices: [257]", "", "outside the vocabulary"));
  EXPECT_TRUE(refused("lora, lora_tuning: {bias: all}", "", "no such bias"));
  EXPECT_TRUE(refused("lora, modules_to_save: [k_proj], lora_tuning: {use_dora: true}", "", "DoRA needs"));
  EXPECT_TRUE(refused("qlora, quantize_base: false", "", "in 4 bits"));
  EXPECT_TRUE(
      refused("lora, lora_tuning: {target_modules: [lm_head]}", kNewTokens, "a table that LoRA adapts"));
  EXPECT_TRUE(refused("prompt", kNewTokens, "no added tokens"));
  EXPECT_TRUE(refused("ia3", kNewTokens, "modules_to_save"));
  EXPECT_TRUE(refused("lora", " model.tokenizer.added_tokens=[a]", "an ordinary token"));
  EXPECT_TRUE(refused("lora", " 'model.tokenizer.added_tokens=[<a>, <a>]'", "named twice"));
}

}  // namespace
}  // namespace braid::test
