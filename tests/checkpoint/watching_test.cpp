// What a run says of its layers, its ranks and its benchmarks.
#include <cmath>

#include "megatron_core/support/text.h"
#include "tests/support/tiny_program.h"

namespace braid::test {
namespace {

class Watching : public TinyProgramTest {
 protected:
  Watching() {
    std::string lines;
    for (int line = 0; line < 37; ++line) {
      lines += Json{{"prompt", times(line % 5, "bottles ") + (line % 2 == 0 ? "of" : "")},
                    {"choices", {" milk", " wall on", std::to_string(line * line), "é"}},
                    {"label", line % 4}}
                   .dump() +
               "\n";
    }
    folder.write("quiz.jsonl", lines);
  }

  std::vector<Json> field_of(const std::string& run, const char* name) const {
    std::vector<Json> found;
    for (const std::string& line :
         split(trim(read_bytes(folder / ("runs/" + run + "/metrics.jsonl"))), '\n')) {
      if (const Json fields = Json::parse(line); fields.contains(name)) found.push_back(fields[name]);
    }
    return found;
  }
};

constexpr const char* kWatched = " trainer.log_layers_every_n_steps=2 model.data.benchmarks.quiz=quiz.jsonl";

TEST_F(Watching, GivesTheSameNumbersInAnyExactLayoutAndChangesNoResult) {
  const std::string run =
      "train tiny.yaml trainer.exact=true trainer.threads=1 trainer.max_steps=4 model.num_layers=4 "
      "model.num_moe_experts=4 model.normalization=rmsnorm model.activation=swiglu model.bias=false "
      "model.position_embedding_type=rope model.data.reset_attention_mask=true";
  ASSERT_TRUE(succeeds(run + " name=unwatched"));
  ASSERT_TRUE(succeeds(run + kWatched));
  EXPECT_TRUE(weights("tiny") == weights("unwatched"));
  const std::vector<Json> layers = field_of("tiny", "layers");
  ASSERT_EQ(layers.size(), 2);
  ASSERT_EQ(layers.back().size(), 6);
  double squares = 0;
  for (const Json& layer : layers.back()) squares += std::pow(layer.at("grad_norm").get<double>(), 2);
  EXPECT_NEAR(std::sqrt(squares) / metric("tiny", "grad_norm").back(), 1, 1e-6);
  double most = 0;
  for (const char* layer : {"0", "1", "2", "3"})
    most =
        std::max(most, std::ranges::max(layers.back()[layer].at("expert_loads").get<std::vector<double>>()));
  EXPECT_EQ(most, metric("tiny", "most_expert_load").back());

  int number = 0;
  for (const char* layout :
       {kEightRanks, " trainer.devices=4 model.context_parallel_size=2 model.fsdp=true",
        " trainer.devices=4 model.expert_model_parallel_size=2 model.activations_checkpoint_granularity=full",
        " trainer.devices=2 model.pipeline_model_parallel_size=2 "
        "model.virtual_pipeline_model_parallel_size=2 "
        "model.micro_batch_size=8"}) {
    const std::string name = std::to_string(++number);
    ASSERT_TRUE(succeeds(fmt::format("{}{}{} name={}", run, kWatched, layout, name)));
    EXPECT_EQ(field_of(name, "layers"), layers) << layout;
    EXPECT_EQ(field_of(name, "val_benchmarks"), field_of("tiny", "val_benchmarks")) << layout;
  }
}

TEST_F(Watching, TheFullestRankIsTheOneWithMostToHold) {
  ASSERT_TRUE(
      succeeds("train tiny.yaml trainer.devices=2 model.pipeline_model_parallel_size=2 "
               "model.share_embeddings_and_output_weights=false model.override_vocab_size=20000"));
  EXPECT_EQ(metric("tiny", "fullest_rank"), (std::vector<double>{1, 1}));  // at steps 10 and 12
  EXPECT_GT(metric("tiny", "fullest_rank_bytes").back(), metric("tiny", "peak_bytes").back());
  EXPECT_GE(metric("tiny", "slowest_rank_s").back(), metric("tiny", "median_rank_s").back());
}

TEST_F(Watching, BenchmarksAreScoredWithoutOtherValidationAndByEval) {
  ASSERT_TRUE(succeeds(std::string("train tiny.yaml trainer.limit_val_batches=0") + kWatched));
  const std::vector<Json> scores = field_of("tiny", "val_benchmarks");
  ASSERT_EQ(scores.size(), 3);
  EXPECT_TRUE(metric("tiny", "val_loss").empty());
  EXPECT_EQ(report_of(braid("eval runs/tiny")), (Json{{"val_benchmarks", scores.back()}}));
  EXPECT_TRUE(report_of(braid("eval runs/tiny trainer.limit_val_batches=1")).contains("val_loss"));
  folder.write("alone.yaml",
               "trainer: {precision: 32}\nmodel: {restore_from_path: runs/tiny/final, data: {benchmarks: "
               "{quiz: quiz.jsonl}}}");
  EXPECT_EQ(report_of(braid("eval alone.yaml"))["val_benchmarks"], scores.back());
  EXPECT_TRUE(is_refused("train alone.yaml", {"nothing to train on"}));
}

TEST_F(Watching, ATunedModelIsWatchedWithItsAdapterOrPrompt) {
  ASSERT_TRUE(succeeds("train tiny.yaml model.max_position_embeddings=32"));
  folder.write("pairs.jsonl", times(8, "{\"input\": \"a\", \"output\": \"bc\"}\n"));
  folder.write("tune.yaml", R"(trainer: {max_steps: 2, precision: 32}
model: {restore_from_path: runs/tiny/final, data: {train_ds: {file_names: [pairs.jsonl]}}})");
  for (const auto& [scheme, trained] : {std::pair{"lora", "1"}, {"ptuning", "embeddings"}}) {
    ASSERT_TRUE(
        succeeds(fmt::format("train tune.yaml name={0} model.peft.peft_scheme={0}{1}", scheme, kWatched)));
    const Json layers = field_of(scheme, "layers").at(0);
    EXPECT_GT(layers.at(trained).at("grad_norm"), 0);
    EXPECT_TRUE(layers.at("0").contains("max_attention_logit"));
    EXPECT_FALSE(layers.contains("head"));
    EXPECT_EQ(field_of(scheme, "val_benchmarks").size(), 3);  // at step 0, and after two epochs
  }
}

TEST_F(Watching, ABadBenchmarkIsRefusedBeforeTheRunBegins) {
  for (const auto& [record, message] : std::vector<std::pair<std::string, std::string>>{
           {R"({"prompt": "a", "choices": ["b", "c"]})", "label"},
           {R"({"prompt": "a", "choices": ["b", "c"], "label": 2})", "from 0 to 1"},
           {R"({"prompt": "a", "choices": ["b", "c"], "label": "B"})", "index of the right choice"},
           {R"({"prompt": "a", "choices": ["b"], "label": 0})", "two or more"},
           {R"({"prompt": "a", "choices": ["b", ""], "label": 0})", "empty"},
           {R"({"prompt": "a", "choices": ["b", "a choice of too many tokens"], "label": 0})", "takes 16"}}) {
    folder.write("quiz.jsonl", record);
    EXPECT_TRUE(is_refused(std::string("train tiny.yaml") + kWatched, {"quiz.jsonl:1", message}));
  }
  EXPECT_TRUE(is_refused("train tiny.yaml model.data.benchmarks.quiz=absent.jsonl", {"absent.jsonl"}));
  EXPECT_TRUE(is_refused("train tiny.yaml model.data.benchmarks.quiz=[a,b]", {"must be one file"}));
  EXPECT_FALSE(path_exists(folder / "runs"));
}

}  // namespace
}  // namespace braid::test
