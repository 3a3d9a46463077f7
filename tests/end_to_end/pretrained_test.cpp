// Restoring, fine-tuning, `eval`, `generate`, `export` and `preprocess`, from the command line.
#include <filesystem>

#include "tests/support/program.h"

namespace braid::test {
namespace {

constexpr const char* kSixRanks =
    " trainer.devices=6 model.pipeline_model_parallel_size=2 model.global_batch_size=6";

class Pretrained : public ProgramTest {
 protected:
  // Makes a tiny model in the folder `base`.
  void make_base(const std::string& settings = "") {
    std::filesystem::remove_all(folder / "runs");
    std::filesystem::remove_all(folder / "base");
    folder.write("text.txt", std::string(500, 'x'));
    folder.write("scratch.yaml",
                 "trainer: {max_steps: 1}\nmodel: {num_layers: 2, hidden_size: 32, num_attention_heads: 4, "
                 "encoder_seq_length: 24, data: {data_prefix: text.txt}}");
    ASSERT_TRUE(succeeds("train scratch.yaml " + settings));
    ASSERT_TRUE(succeeds("export runs/scratch --out base/"));
    folder.write("pairs.jsonl", R"({"input": "sun", "output": "día"})"
                                "\n"
                                R"({"input": "moon", "output": "noche"})"
                                "\n"
                                R"({"input": "a very long question indeed", "output": "no"})");
    folder.write("tune.yaml", R"(trainer: {max_steps: 2, precision: 32}
model:
  restore_from_path: base
  global_batch_size: 3
  optim: {lr: 5e-3}
  data:
    train_ds: {file_names: [pairs.jsonl], prompt_template: "{input}: {output}", max_seq_length: 24}
    validation_ds: {file_names: [pairs.jsonl]}
)");
  }

  Json evaluation(const std::string& overrides, const std::string& which) const {
    const Outcome outcome = braid("eval tune.yaml" + overrides);
    EXPECT_TRUE(mentions(outcome.out + outcome.err, {which}));
    return report_of(outcome);
  }

  void edit_config(const Json& changes) const {
    Json settings = load_json(folder / "runs/scratch/final/config.json");
    settings.update(changes);
    save_json(folder / "base/config.json", settings);
  }
};

TEST_F(Pretrained, LearnsExamplesAndThenGeneratesThem) {
  make_base();
  const double before = evaluation("", "the base model")["val_loss"];
  const Outcome training = braid("train tune.yaml trainer.max_steps=150 trainer.val_check_interval=150");
  EXPECT_TRUE(mentions(training.out,
                       {"sun:[[ día<|endoftext|>]]", "3 examples, 1 truncated to 24 tokens, 0 skipped"}));
  const Json after = evaluation("", "final model");
  EXPECT_EQ(evaluation(" model.data.train_ds.file_names=moved.jsonl", "on pairs.jsonl"), after);
  EXPECT_GT(before, 5);
  EXPECT_LT(after["val_loss"], 0.1);
  EXPECT_EQ(after["val_loss"], metric("tune", "val_loss").back());
  EXPECT_TRUE(is_refused("eval scratch.yaml model.num_attention_heads=2", {"n_head is 4, not 2"}));
  EXPECT_EQ(braid("generate runs/tune/final --prompt sun:").out, " día");
  EXPECT_EQ(braid("generate runs/tune/final --prompt moon: --max-new-tokens 3").out, " no");
}

TEST_F(Pretrained, EvaluatesEachExampleOnceInAnyLayoutAndPackingChangesNoLoss) {
  make_base();
  const Json alone = evaluation("", "base");
  const Json spread = evaluation(kSixRanks, "base");
  EXPECT_EQ(spread["samples"], 3);
  EXPECT_EQ(spread["scored_tokens"], 17);
  EXPECT_NEAR(spread["val_loss"], alone["val_loss"], 1e-6);
  ASSERT_TRUE(succeeds("train tune.yaml model.data.train_ds.packed_sequence=true model.global_batch_size=2"));
  EXPECT_NEAR(metric("tune", "loss")[0], alone["val_loss"], 1e-6);
  EXPECT_TRUE(succeeds(std::string("verify tune.yaml") + kSixRanks));
}

TEST_F(Pretrained, SamplingRepeatsForASeedAndStopsAtTheModelsLimit) {
  make_base();
  const auto sampled = [&](int seed) {
    return braid("generate base --prompt x --temperature 1 --seed " + std::to_string(seed));
  };
  EXPECT_EQ(sampled(1).out, sampled(1).out);
  EXPECT_NE(sampled(1).out, sampled(2).out);
  EXPECT_TRUE(mentions(braid("generate base --prompt x").err, {"limit of 24 tokens"}));
  EXPECT_TRUE(is_refused("generate base --prompt " + std::string(25, 'x'), {"25 tokens", "24"}));
  EXPECT_TRUE(is_refused("generate base --prompt x --chat", {"no chat template"}));
  EXPECT_TRUE(is_refused("generate base --prompt x --temperature -1", {"--temperature"}));
}

TEST_F(Pretrained, EveryArchitectureKeepsItsBitsThroughARunInAnotherLayout) {
  const std::string llama =
      "model.normalization=rmsnorm model.activation=swiglu model.position_embedding_type=rope "
      "model.bias=false ";
  for (const std::string& settings : {std::string(), llama + "model.scale_positional_embedding=true",
                                      llama + "model.rotary_percentage=0.5"}) {
    make_base(settings);
    ASSERT_TRUE(succeeds("export base --out half --dtype bf16"));
    ASSERT_TRUE(
        succeeds("train tune.yaml model.restore_from_path=half model.optim.lr=0 trainer.precision=bf16 "
                 "trainer.devices=4 "
                 "model.tensor_model_parallel_size=2 model.pipeline_model_parallel_size=2"));
    make_folders(folder / "again");
    ASSERT_TRUE(succeeds("export runs/tune --out again/. --dtype bf16"));
    for (const std::string file :
         {"model.safetensors", "config.json", "tokenizer.json", "generation_config.json"}) {
      EXPECT_TRUE(read_bytes(folder / ("half/" + file)) == read_bytes(folder / ("again/" + file)))
          << settings << ": " << file;
    }
    EXPECT_TRUE(is_refused("export base --out half", {"overwrites nothing"}));
    std::filesystem::remove_all(folder / "half");
    std::filesystem::remove_all(folder / "again");
  }
}

TEST_F(Pretrained, NotesWhatARunIsTooShortForOnlyWhenItHasSteps) {
  make_base();
  const std::string late =
      " 'model.optim.sched={name: CosineAnnealing, warmup_steps: 5}' trainer.trace_steps=[3]";
  EXPECT_TRUE(mentions(braid("train tune.yaml trainer.max_steps=1" + late).out,
                       {"none of the 1 for the cosine", "step 3 is not traced", "1 epoch of 3 samples"}));
  const Outcome evaluated = braid("eval tune.yaml" + late);
  EXPECT_TRUE(mentions(evaluated.out, {"val_loss"}));
  EXPECT_FALSE(mentions(evaluated.out, {"note:"}));
}

TEST_F(Pretrained, RefusesByNameWhatItCannotHonour) {
  make_base(
      "model.normalization=rmsnorm model.activation=swiglu model.position_embedding_type=rope "
      "model.bias=false model.num_query_groups=2");
  EXPECT_TRUE(is_refused("train tune.yaml trainer.devices=3 model.tensor_model_parallel_size=3",
                         {"valid tensor sizes are 1, 2, 4\n"}));
  EXPECT_TRUE(is_refused("train tune.yaml model.restore_from_path=./bsae", {"no folder ./bsae"}));
  EXPECT_TRUE(
      is_refused("train tune.yaml model.data.train_ds.max_seq_length=25", {"25 tokens", "24 positions"}));
  EXPECT_TRUE(is_refused("eval tune.yaml model.num_layers=7", {"model.num_layers = 7", "the model has 2"}));
  const auto refused = [&](const Json& changes, const std::vector<std::string>& parts) {
    edit_config(changes);
    return is_refused("train tune.yaml", parts);
  };
  EXPECT_TRUE(refused({{"model_type", "mamba"}}, {"config.json", "mamba"}));
  EXPECT_TRUE(refused({{"rope_scaling", {{"type", "dynamic"}}}}, {"dynamic"}));
  EXPECT_TRUE(refused({{"hidden_act", "mish"}}, {"hidden_act", "mish"}));
  EXPECT_TRUE(refused({{"quantization_config", {{"bits", 4}}}}, {"quantization_config"}));
  EXPECT_TRUE(refused({{"hidden_size", "wide"}}, {"hidden_size", "wide"}));
  EXPECT_TRUE(refused({{"model_type", "mistral"}, {"sliding_window", -8}}, {"sliding_window is -8"}));
  EXPECT_TRUE(refused({{"num_hidden_layers", 3}}, {"model.layers.2.input_layernorm.weight is missing"}));
  EXPECT_TRUE(refused({{"num_hidden_layers", 1}}, {"model.layers.1.input_layernorm.weight is unknown"}));
  EXPECT_TRUE(refused({{"intermediate_size", 100}}, {"mlp.down_proj.weight is [32, 128]", "[32, 100]"}));
  std::filesystem::rename(folder / "base/model.safetensors", folder / "base/pytorch_model.bin");
  EXPECT_TRUE(refused(Json::object(), {"never reads pickles"}));
  EXPECT_FALSE(path_exists(folder / "runs/tune"));
}

TEST_F(Pretrained, KeepsTheChatTemplateThatItWasTrainedWith) {
  make_base();
  const std::string chat =
      "{% for m in messages %}{{ m.role[0] ~ m.content ~ eos_token }}{% endfor %}{{ 'a' if "
      "add_generation_prompt }}";
  folder.write(
      "pairs.jsonl",
      R"({"messages": [{"role": "user", "content": "ping"}, {"role": "assistant", "content": "pong"}]})");
  ASSERT_TRUE(succeeds("train tune.yaml trainer.max_steps=80 \"model.data.chat_template=" + chat + "\""));
  EXPECT_EQ(read_bytes(folder / "runs/tune/final/chat_template.jinja"), chat);
  EXPECT_EQ(braid("generate runs/tune/final --chat --prompt ping").out, "pong");
}

TEST_F(Pretrained, RefusesATiedOutputThatIsNoCopy) {
  make_base("model.share_embeddings_and_output_weights=false");
  edit_config({{"tie_word_embeddings", true}});
  EXPECT_TRUE(is_refused("export base --out copy", {"lm_head.weight differs from transformer.wte.weight"}));
}

TEST_F(Pretrained, PreprocessedDataTrainsAsItsRawTextDoes) {
  make_base();
  std::string lines;
  for (int line = 0; line < 60; ++line)
    lines += fmt::format(R"({{"text": "line {0} of many", "title": "{0}"}})"
                         "\n",
                         line);
  folder.write("lines.jsonl", lines);
  ASSERT_TRUE(
      succeeds("preprocess --input lines.jsonl --tokenizer base --output-prefix out/p --json-keys text title "
               "--append-eod --workers 3"));
  EXPECT_TRUE(path_exists(folder / "out/p_title_document.idx"));
  ASSERT_TRUE(succeeds("train scratch.yaml name=raw model.data.data_prefix=lines.jsonl"));
  ASSERT_TRUE(succeeds("train scratch.yaml name=indexed model.data.data_prefix=out/p_text_document"));
  EXPECT_EQ(metric("raw", "loss"), metric("indexed", "loss"));
  EXPECT_EQ(metric("raw", "val_loss"), metric("indexed", "val_loss"));
}

}  // namespace
}  // namespace braid::test
