// Answers for a file of records, from `generate` and from `eval`, and the best checkpoint by exact match.
#include <csignal>
#include <set>

#include "megatron_core/support/text.h"
#include "tests/support/tuning_program.h"

namespace braid::test {
namespace {

std::vector<Json> json_lines(const std::string& text) {
  std::vector<Json> lines;
  for (const std::string& line : split(trim(text), '\n')) lines.push_back(Json::parse(line));
  return lines;
}

class Predictions : public TuningTest {
 protected:
  static constexpr const char* kTaught =
      " tune.yaml 'model.peft={peft_scheme: lora, lora_tuning: {target_modules: [all]}}' model.optim.lr=3e-3 "
      "trainer.max_steps=80";
};

TEST_F(Predictions, InABatchEqualSingleOnes) {
  for (const std::string layers :
       {"", " 'model={position_embedding_type: rope, window_size: [3, 0], num_moe_experts: 4}'",
        " 'model={linear_attention_freq: 2, linear_num_key_heads: 1, linear_num_value_heads: 2}'",
        " 'model={position_embedding_type: rope, longrope_short_factor: [1, 1, 1, 1, 1, 1], "
        "longrope_long_factor: [9, 9, 9, 9, 9, 9], longrope_original_max_position_embeddings: 14}'"}) {
    make_base(layers);
    const std::vector<std::string> prompts{"a", "the longest of them all, yes", "", "heron", "two boats",
                                           "b"};
    std::string records;
    for (const std::string& prompt : prompts) records += Json{{"prompt", prompt}}.dump() + "\n";
    folder.write("asked.jsonl", records);
    const std::string command = "generate runs/base --max-new-tokens 9";
    const std::vector<Json> lines = json_lines(braid(command + " --input asked.jsonl --batch-size 3").out);
    ASSERT_EQ(lines.size(), prompts.size()) << layers;
    for (size_t i = 0; i < lines.size(); ++i) {
      EXPECT_EQ(lines[i]["prompt"], prompts[i]) << layers;
      EXPECT_EQ(lines[i]["prediction"], braid(command + " --prompt '" + prompts[i] + "'").out) << layers;
    }
    const std::string sampled = command + " --top-k 20 --seed 5 --input asked.jsonl --batch-size ";
    EXPECT_EQ(braid(sampled + "3").out, braid(sampled + "1").out) << layers;
  }
}

TEST_F(Predictions, EachRecordDrawsItsOwnNumbers) {
  make_base();
  folder.write("asked.jsonl", times(50, "{\"prompt\": \"a\"}\n"));
  const std::string command = "generate runs/base --max-new-tokens 9 --temperature 2 --seed 5";
  const std::vector<Json> lines = json_lines(braid(command + " --input asked.jsonl").out);
  EXPECT_GT(std::set(lines.begin(), lines.end()).size(), 45);
  EXPECT_EQ(lines.at(0)["prediction"], braid(command + " --prompt a").out);
}

TEST_F(Predictions, SayWhenGreedyChoiceLeavesASamplingFlagIdle) {
  make_base("");
  const std::string command = "generate runs/base --prompt a --max-new-tokens 4 --temperature 0";
  const Outcome idle = braid(command + " --top-k 20");
  EXPECT_TRUE(mentions(idle.err, {"--top-k", "no effect"}));
  EXPECT_EQ(idle.out, braid(command).out);
}

TEST_F(Predictions, UseTheTunedTemplateAndKeepEachRecordAsItIs) {
  make_base();
  ASSERT_TRUE(succeeds(std::string("train") + kTaught));
  ASSERT_TRUE(succeeds("export runs/tune --merge --out merged"));
  folder.write("asked.json",
               "[{\"input\": \"moon\",\n\"price\": 1.10}, {\"input\": \"sun\", \"output\": \"x\"}]");
  folder.write("asked.csv", "id,input\n007,sun\n");
  for (const std::string model : {"runs/tune", "merged"}) {
    ASSERT_TRUE(succeeds("generate " + model + " --input asked.json --output out.jsonl"));
    EXPECT_EQ(
        read_bytes(folder / "out.jsonl"),
        "{\"input\": \"moon\", \"price\": 1.10, \"prediction\": \"lu\", \"finish_reason\": \"stop\"}\n"
        "{\"input\": \"sun\", \"output\": \"x\", \"prediction\": \"so\", \"finish_reason\": \"stop\"}\n");
  }
  EXPECT_EQ(Json::parse(braid("generate runs/tune --input asked.csv").out),
            (Json{{"id", "007"}, {"input", "sun"}, {"prediction", "so"}, {"finish_reason", "stop"}}));

  folder.write("bad.jsonl", "{\"input\": \"sun\"}\n{\"question\": \"moon\"}\n");
  EXPECT_TRUE(is_refused("generate runs/tune --input bad.jsonl --output none.jsonl",
                         {"bad.jsonl:2", "no field 'input'"}));
  EXPECT_FALSE(path_exists(folder / "none.jsonl"));
  EXPECT_TRUE(is_refused("generate runs/tune --input out.jsonl", {"has a 'prediction' already"}));
  EXPECT_TRUE(is_refused("generate runs/tune --input asked.csv --output ./asked.csv", {"would be lost"}));
}

TEST_F(Predictions, APromptFillsTheTunedTemplateOnce) {
  make_base();
  ASSERT_TRUE(succeeds(std::string("train") + kTaught));
  for (const std::string asked :
       {"--prompt moon", "--field input=moon", "--prompt moon:", "--raw --prompt moon:"})
    EXPECT_EQ(braid("generate runs/tune " + asked).out, "lu") << asked;
  EXPECT_NE(braid("generate runs/tune --raw --prompt moon --max-new-tokens 4").out, "lu");
  EXPECT_TRUE(is_refused("generate runs/tune --field other=moon", {"exactly these fields: input", "--raw"}));
  folder.write("asked.jsonl", R"({"text": "moon:"}
{"input_ids": [115, 117, 110, 58]}
{"input_ids": [115, 117, 110, 58, 120, 121], "labels": [-100, -100, -100, -100, 120, 121]}
{"prompt": "sun:", "input": "moon"})");
  std::string answers;
  for (const Json& line : json_lines(braid("generate runs/tune --input asked.jsonl").out))
    answers += line["prediction"].get<std::string>() + ";";
  EXPECT_EQ(answers, "lu;so;so;lu;");
}

TEST_F(Predictions, ReplaceOnlyEarlierPredictionsInTheFormThatTheNameSays) {
  make_base();
  folder.write("asked.jsonl", R"({"prompt": "a, \"b\"", "price": 1.10}
{"prompt": "c\nd", "tags": [1, "x"], "price": null})");
  const std::string command = "generate runs/base --input asked.jsonl --max-new-tokens 0 --output ";
  for (int round = 0; round < 2; ++round) {
    for (const std::string name : {"new/p.csv", "p.tsv", "p.json", "p.jsonl"})
      ASSERT_TRUE(succeeds(command + name));
  }
  EXPECT_EQ(read_bytes(folder / "new/p.csv"),
            "prompt,price,tags,prediction,finish_reason\n"
            "\"a, \"\"b\"\"\",1.10,,,length\n\"c\nd\",,\"[1,\"\"x\"\"]\",,length\n");
  EXPECT_EQ(load_json(folder / "p.json"), Json(json_lines(read_bytes(folder / "p.jsonl"))));
  EXPECT_EQ(braid(command + "/dev/stdout").out, read_bytes(folder / "p.jsonl"));
  EXPECT_TRUE(is_refused(command + "p.parquet", {"no .parquet", ".csv"}));
  EXPECT_TRUE(is_refused(command + "runs --overwrite", {"is a folder"}));

  folder.write("graded.jsonl", R"({"prompt": "a", "prediction": "b", "grade": 3})");
  folder.write("graded.csv", "prompt,prediction,grade\na,b,3\n");
  folder.write("before.jsonl", R"({"prompt": "a", "grade": 3, "prediction": "b"})");
  folder.write("submission.csv", "id,text,prediction\n1,hello,cat\n");
  for (const std::string name : {"pairs.jsonl", "before.jsonl", "submission.csv", "graded.jsonl",
                                 "graded.csv", "notes.txt", "runs/base/final/model.safetensors"}) {
    if (!path_exists(folder / name)) folder.write(name, "notes");
    const std::string before = read_bytes(folder / name);
    EXPECT_TRUE(is_refused(command + name, {name, "--overwrite"}));
    EXPECT_TRUE(read_bytes(folder / name) == before) << name;
  }
  ASSERT_TRUE(succeeds(command + "graded.jsonl --overwrite"));
  EXPECT_EQ(read_bytes(folder / "graded.jsonl"), read_bytes(folder / "p.jsonl"));

  const std::string other = replace_all(command, "tokens 0", "tokens 3") + "p.jsonl";
  const std::string earlier = read_bytes(folder / "p.jsonl");
  ASSERT_TRUE(succeeds(replace_all(other, "p.jsonl", "whole.jsonl")));
  for (int nth = 1; nth <= 8; ++nth) {
    braid(other, file_fault(nth, SIGKILL));
    const std::string left = read_bytes(folder / "p.jsonl");
    EXPECT_TRUE(left == earlier || left == read_bytes(folder / "whole.jsonl")) << nth;
  }
}

TEST_F(Predictions, FillTheTemplateOfATask) {
  make_base();
  ASSERT_TRUE(succeeds("train tasks.yaml"));
  const std::vector<Json> lines = json_lines(braid("generate runs/tasks --input pairs.jsonl").out);
  ASSERT_EQ(lines.size(), 2);
  for (const Json& line : lines) EXPECT_EQ(line["prediction"], line["output"]);
}

TEST_F(Predictions, EvalScoresEachLabelAndWritesTheAnswersOfTheTestData) {
  make_base();
  ASSERT_TRUE(succeeds(std::string("train") + kTaught));
  folder.write("test.csv", "input,output\nsun,so\nsun,so\nsun,lu\nmoon,lu\n");
  const std::string test =
      " 'model.data.test_ds={file_names: [test.csv], write_predictions_to_file: true, "
      "output_file_path_prefix: out/answers}'";
  const Json report = evaluation(kTaught + test);
  EXPECT_NEAR(report["val_loss"], metric("tune", "val_loss").back(), 1e-5);
  EXPECT_EQ(report["test_exact_string_match"], 0.75);
  EXPECT_EQ(report["test_by_label"]["so"],
            (Json{{"questions", 2}, {"accuracy", 1}, {"precision", 2.0 / 3}, {"f1", 0.8}}));
  EXPECT_EQ(report["test_by_label"]["lu"],
            (Json{{"questions", 2}, {"accuracy", 0.5}, {"precision", 1}, {"f1", 2.0 / 3}}));
  EXPECT_NEAR(report["test_macro_f1"], (0.8 + 2.0 / 3) / 2, 1e-12);
  EXPECT_EQ(json_lines(read_bytes(folder / "out/answers_test_inputs_preds_labels.jsonl")).at(2),
            (Json{{"input", "sun:"}, {"pred", "so"}, {"label", "lu"}}));
  EXPECT_FALSE(evaluation(kTaught + test + " '~model.data.validation_ds'").contains("val_loss"));
  folder.write("out/answers_test_inputs_preds_labels.jsonl", "notes");
  EXPECT_TRUE(is_refused(std::string("eval") + kTaught + test, {"output_file_path_prefix"}));
}

// The third validation example contradicts the training data, so the loss is lowest long before the answers
// are right.
TEST_F(Predictions, ARunCanKeepTheCheckpointWithTheMostExactMatches) {
  make_base();
  folder.write("held.csv", "input,output\nsun,so\nmoon,lu\nsun,zzzzzzzzzzzzzzzzzzzz\n");
  const std::string run =
      kTaught +
      std::string(
          " trainer.max_steps=40 trainer.val_check_interval=2 model.data.validation_ds.file_names=[held.csv] "
          "'exp_manager.checkpoint_callback_params={monitor: validation_exact_string_match, mode: max, "
          "save_best_model: true, save_top_k: 1}'");
  EXPECT_TRUE(mentions(braid("train" + run + " trainer.max_time=0").out, {"stopped after step 1"}));
  ASSERT_TRUE(succeeds("train" + run + kEightRanks));
  const std::vector<double> matches = metric("tune", "val_exact_string_match");
  std::vector<double> losses = metric("tune", "val_loss");
  losses.erase(losses.begin());  // of the base, before the first step
  ASSERT_EQ(matches.size(), losses.size());
  const double best = std::ranges::max(matches);
  ASSERT_LT(matches[std::ranges::min_element(losses) - losses.begin()], best);
  double lowest_of_best = INFINITY;
  for (size_t i = 0; i < matches.size(); ++i)
    lowest_of_best = matches[i] == best ? std::min(lowest_of_best, losses[i]) : lowest_of_best;
  const Json report = evaluation(run);
  EXPECT_NEAR(report["exact_string_match"], best, 1e-7);
  EXPECT_NEAR(report["val_loss"], lowest_of_best, 1e-4);
  EXPECT_TRUE(
      is_refused("train" + run + " exp_manager.checkpoint_callback_params.mode=min", {"worst checkpoints"}));
}

}  // namespace
}  // namespace braid::test
