// Special tokens mean the same in a run and in its result, and a tuned model can learn its chat's markers.
#include "megatron_core/config/yaml.h"
#include "megatron_core/io/safetensors.h"
#include "megatron_core/support/text.h"
#include "tests/support/tuning_program.h"

namespace braid::test {
namespace {

class SpecialTokensTest : public TuningTest {
 protected:
  void make_chat_base(const std::string& settings = "") {
    make_base(" model.encoder_seq_length=64" + settings);
    folder.write("chat.jinja",
                 "{% for m in messages %}<|im_start|>{{ m.role[0] }}{{ m.content }}<|im_end|>{% endfor %}"
                 "{% if add_generation_prompt %}<|im_start|>a{% endif %}");
    folder.write(
        "chats.jsonl",
        R"({"messages": [{"role": "user", "content": "sun"}, {"role": "assistant", "content": "sol"}]})");
    folder.write("chat.yaml", R"(trainer: {max_steps: 60, precision: 32, val_check_interval: 1000}
model:
  restore_from_path: runs/base/final
  global_batch_size: 1
  optim: {lr: 1e-2}
  data: {chat_template: chat.jinja, train_ds: chats.jsonl, validation_ds: chats.jsonl}
)");
  }

  // The new rows of a model that has not trained are all equal.
  void make_base_with_equal_markers() {
    make_chat_base(" model.share_embeddings_and_output_weights=false");
    ASSERT_TRUE(
        succeeds("train tune.yaml name=marked trainer.max_steps=1 model.optim.lr=0 "
                 "'model.tokenizer.added_tokens=[<|im_start|>, <|im_end|>, <|unused|>]'"));
  }

  std::string markers_of(const std::string& run) const {
    return config::load_yaml(folder / ("runs/" + run + "/config.yaml"))
        .find("model.tokenizer.chat_markers")
        ->describe();
  }

  void expect_to_stop(const std::string& run, const std::string& overrides) const {
    SCOPED_TRACE(run);
    ASSERT_TRUE(succeeds(fmt::format("train chat.yaml name={} {}", run, overrides)));
    EXPECT_TRUE(mentions(markers_of(run), {"<|im_start|>", "<|im_end|>"}));
    EXPECT_FALSE(mentions(markers_of(run), {"<|unused|>"}));
    EXPECT_LT(metric(run, "val_loss").back(), 0.1);  // a twin of the stop token would leave ln 2 / 4
    const Outcome said = braid(fmt::format("generate runs/{} --input chats.jsonl --max-new-tokens 9", run));
    EXPECT_EQ(report_of(said)["prediction"], "sol");
    EXPECT_NEAR(evaluation(fmt::format("chat.yaml name={} {}", run, overrides))["val_loss"].get<double>(),
                metric(run, "val_loss").back(), 2e-5);
  }

  const std::string marked = "model.restore_from_path=runs/marked/final model.peft.peft_scheme=";
};

TEST_F(SpecialTokensTest, MarkersThatAreNoTokensBecomeTokens) {
  make_chat_base();
  expect_to_stop("whole", "");
  expect_to_stop("lora", "model.peft.peft_scheme=lora trainer.max_steps=100");
  EXPECT_EQ(load_json(folder / "runs/lora/final/generation_config.json")["eos_token_id"], Json({256, 258}));
}

TEST_F(SpecialTokensTest, AnAdapterTrainsTheRowsOfMarkersThatAreEqual) {
  make_base_with_equal_markers();
  expect_to_stop("lora", marked + "lora");
  expect_to_stop("ia3", marked + "ia3 model.optim.lr=5e-2 trainer.max_steps=150");
  EXPECT_TRUE(is_refused("train chat.yaml " + marked + "prompt", {"<|im_end|>", "never learned", "LoRA"}));
  ASSERT_TRUE(succeeds("train tune.yaml name=plain " + marked + "lora"));
  EXPECT_EQ(markers_of("plain"), "[]");
  expect_to_stop("continued", marked + "lora model.peft.restore_from_path=runs/plain");
}

TEST_F(SpecialTokensTest, ANewStopMarkerStartsAsTheEndOfText) {
  make_chat_base();
  ASSERT_TRUE(succeeds("train chat.yaml trainer.max_steps=1 model.optim.lr=0"));
  const SafetensorsReader weights(folder / "runs/chat/final/model.safetensors");
  const auto row = [&](int64_t id) {
    std::vector<float> values(48);
    weights.read("transformer.wte.weight", {{id, id + 1}, {0, 48}}, values);
    return values;
  };
  EXPECT_EQ(row(258), row(256));
  EXPECT_NE(row(257), row(256));
}

TEST_F(SpecialTokensTest, AResumedRunKeepsItsMarkersInAnyLayout) {
  make_base_with_equal_markers();
  const std::string run = "train chat.yaml model.global_batch_size=2 " + marked + "lora";
  ASSERT_TRUE(succeeds(run + " name=whole trainer.max_steps=4"));
  ASSERT_TRUE(succeeds(run + " name=parts trainer.max_steps=2"));
  ASSERT_TRUE(succeeds(run +
                       " name=parts trainer.max_steps=4 trainer.devices=4 model.tensor_model_parallel_size=2 "
                       "model.pipeline_model_parallel_size=2"));
  expect_metric_near("parts", "loss", metric("whole", "loss"), 1e-4);
}

TEST_F(SpecialTokensTest, TheByteTokenizerAndItsSavedFormReadTheEndOfTextAlike) {
  make_base();
  folder.write("ends.jsonl", R"({"text": "a<|endoftext|>b"})");
  const std::string data = " '~model.data.data_prefix' model.data.train_ds.file_names=ends.jsonl";
  for (const auto& [rules, tokens] :
       {std::pair<std::string, size_t>{"as_in_transformers", 4}, {"as_listed", 16}}) {
    const std::string run =
        fmt::format("base.yaml name={0} model.tokenizer.special_tokens={0}{1}", rules, data);
    ASSERT_TRUE(succeeds("train " + run));
    const Json ids = report_of(braid("inspect --json " + run))["input_ids"];
    EXPECT_EQ(ids.size(), tokens);
    const std::string restored =
        fmt::format("base.yaml name=on model.restore_from_path=runs/{}/final{}", rules, data);
    EXPECT_EQ(report_of(braid("inspect --json " + restored))["input_ids"], ids);
  }
}

TEST_F(SpecialTokensTest, AnAdaptersTokenizerOfTheSameSizeIsStillItsOwn) {
  make_base_with_equal_markers();
  ASSERT_TRUE(succeeds("train tune.yaml " + marked + "lora"));
  const std::string path = "runs/tune/final/tokenizer.json";
  folder.write(path, replace_all(read_bytes(folder / path), "<|unused|>", "moon"));
  const std::string restored = marked + "lora name=on model.peft.restore_from_path=runs/tune";
  EXPECT_EQ(report_of(braid("inspect --json tune.yaml " + restored))["input_ids"][0], 259);
}

TEST_F(SpecialTokensTest, AnotherTokenizerThanTheRestoredModelsIsRefused) {
  make_base();
  EXPECT_TRUE(succeeds("train tune.yaml model.tokenizer.library=bytes"));
  folder.write("other.json", R"({"model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}})");
  EXPECT_TRUE(
      is_refused("train tune.yaml name=other 'model.tokenizer={library: huggingface, type: other.json}'",
                 {"has its own tokenizer"}));
}

}  // namespace
}  // namespace braid::test
