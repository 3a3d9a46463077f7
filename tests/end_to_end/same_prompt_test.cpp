// The commands agree on a record: `train` learns what `inspect` shows, and `generate` and `eval` ask what
// training asked. tests/megatron_core/one_encoder_test.cpp draws many more cases, without a model.
#include <filesystem>

#include "tests/support/drawn_records.h"
#include "tests/support/program.h"
#include "tests/support/seeds.h"

namespace braid::test {
namespace {

class SamePrompt : public ProgramTest {
 protected:
  // A new model, which trains and validates on one record.
  void write_config(const std::string& chat_template, const OrderedJson& record,
                    const OrderedJson& more = OrderedJson::object()) {
    std::filesystem::remove_all(folder / "runs");
    folder.write("chat.jinja", chat_template);
    folder.write("example.jsonl", record.dump());
    OrderedJson config = OrderedJson::parse(R"({"trainer": {"max_steps": 2, "precision": 32},
      "model": {"num_layers": 1, "hidden_size": 32, "num_attention_heads": 2, "global_batch_size": 1,
        "optim": {"lr": 0.01}, "tokenizer": {"added_tokens": ["<|end|>", "<|user|>", "<|tool|>"]},
        "data": {"chat_template": "chat.jinja", "train_ds": {"file_names": ["example.jsonl"], "max_seq_length": 400},
          "validation_ds": {"file_names": ["example.jsonl"], "write_predictions_to_file": true, "tokens_to_generate": 1}}}})");
    config["model"]["data"].merge_patch(more);
    folder.write("run.yaml", config.dump());
  }

  // The prompt that `generate --input` says that it sends.
  std::string sent(const OrderedJson& record) const {
    folder.write("asked.jsonl", record.dump());
    const std::string said = braid("generate runs/run --input asked.jsonl --max-new-tokens 0").err;
    constexpr std::string_view kStart = "the first prompt: ";
    const size_t start = said.find(kStart) + kStart.size();
    return replace_all(said.substr(start, said.find('\n', start) - start), "\\n", "\n");
  }

  void check(const DrawnRecords& drawn) {
    const auto json = [](const auto& value) { return value ? OrderedJson(*value) : OrderedJson(); };
    write_config(
        drawn.chat_template, drawn.example,
        {{"apply_chat_template", json(drawn.applies_chat_template)},
         {"train_ds", {{"add_bos", json(drawn.add_bos)}, {"prompt_template", json(drawn.prompt_template)}}}});
    const std::string ids = braid("inspect run.yaml --json").out;
    folder.write("ids.jsonl", ids);
    ASSERT_TRUE(succeeds("train run.yaml"));
    ASSERT_TRUE(succeeds("train run.yaml name=ids model.data.train_ds.file_names=[ids.jsonl]"));
    EXPECT_EQ(metric("ids", "loss"), metric("run", "loss"));

    std::string before = braid("inspect run.yaml").out;
    before = before.substr(0, before.rfind("[["));
    before = replace_all(replace_all(before.substr(before.find(" tokens\n") + 8), "[[", ""), "]]", "");
    ASSERT_TRUE(succeeds("eval run.yaml"));
    EXPECT_EQ(load_json(folder / "runs/run/predictions_validation_inputs_preds_labels.jsonl")["input"],
              before);
    EXPECT_EQ(sent(drawn.example), before);
    EXPECT_EQ(sent(drawn.question), before);

    if (drawn.pair.is_null()) return;
    folder.write("pair.jsonl", drawn.pair.dump());
    const Outcome pair = braid(
        "inspect run.yaml --json name=dpo model.objective=dpo '~model.data.validation_ds' "
        "model.data.train_ds.file_names=[pair.jsonl]");
    EXPECT_TRUE(pair.out.starts_with(ids)) << pair.out << pair.err;
  }

  static OrderedJson exchange() {
    return OrderedJson::parse(
        R"({"messages": [{"role": "user", "content": "ping"}, {"role": "assistant", "content": "pong"}]})");
  }
};

TEST_F(SamePrompt, InEveryCommandForDrawnRecords) {
  for (const uint64_t seed : property_seeds()) {
    std::mt19937_64 random(seed);
    for (int draw = 0; draw < 6 && !HasFailure(); ++draw) {
      const DrawnRecords drawn(random);
      SCOPED_TRACE(drawn.described());
      check(drawn);
    }
  }
}

TEST_F(SamePrompt, AModelThatIsTunedOnChatsIsAskedInAChatAndStops) {
  for (const std::string& chat_template : drawn_templates()) {
    write_config(chat_template, exchange());
    ASSERT_TRUE(succeeds("train run.yaml trainer.max_steps=60"));
    for (const std::string model : {"runs/run", "runs/run/checkpoints/step-00000060"})
      EXPECT_EQ(replace_all(braid("generate --prompt ping " + model).out, ".;", ""), "pong") << chat_template;
    const Json shown = Json::parse(braid("inspect run.yaml --json").out);
    const int stop =
        *std::find_if(shown["labels"].rbegin(), shown["labels"].rend(), [](int label) { return label >= 0; });
    const Json stops = load_json(folder / "runs/run/final/generation_config.json")["eos_token_id"];
    EXPECT_EQ(std::count(stops.begin(), stops.end(), stop), 1) << chat_template;
  }
}

TEST_F(SamePrompt, TheConfigMaySayHowTheResultIsAsked) {
  write_config(drawn_templates()[0], exchange());
  ASSERT_TRUE(succeeds("train run.yaml model.data.prompt_form=text"));
  EXPECT_EQ(sent({{"prompt", "ping"}}), "ping");
}

TEST_F(SamePrompt, AVariableThatTheTemplateNeverReadsIsRefused) {
  write_config(drawn_templates()[0], exchange(), {{"chat_template_kwargs", {{"enable_thinking", false}}}});
  EXPECT_TRUE(is_refused("train run.yaml", {"no variable 'enable_thinking'", "chat_template_kwargs"}));
}

TEST_F(SamePrompt, InspectShowsARecordsEscapeSequencesAsText) {
  write_config(drawn_templates()[0], {{"input", "a\x1b[2J"}, {"output", "b"}});
  EXPECT_TRUE(mentions(braid("inspect run.yaml").out, {"a\\u001b[2J[[ b"}));
}

// Such a run's config has no model.data.encoding.
TEST_F(SamePrompt, ARunFromBeforeTheEncodingHadAVersionKeepsItsSamples) {
  write_config(drawn_templates()[1], exchange());
  ASSERT_TRUE(succeeds("train run.yaml name=whole model.data.encoding=1"));
  braid("train run.yaml model.data.encoding=1 trainer.max_time=0");
  for (const std::string name : {"runs/run/config.yaml", "runs/run/checkpoints/step-00000001/config.yaml"})
    folder.write(name, replace_all(read_bytes(folder / name), "    encoding: 1\n", ""));
  ASSERT_TRUE(succeeds("train run.yaml"));
  EXPECT_EQ(metric("run", "loss"), metric("whole", "loss"));
}

TEST_F(SamePrompt, ARunKeepsItsFirstDate) {
  write_config("{{ strftime_now('%d %b %Y') }}" + drawn_templates()[0], exchange());
  const std::string first_day = "TZ=UTC SOURCE_DATE_EPOCH=1000000000",
                    next_day = "TZ=UTC SOURCE_DATE_EPOCH=1000090000";
  ASSERT_EQ(braid("train run.yaml name=whole", first_day).status, 0);
  braid("train run.yaml trainer.max_time=0", first_day);
  ASSERT_EQ(braid("train run.yaml", next_day).status, 0);
  EXPECT_EQ(metric("run", "loss"), metric("whole", "loss"));
  EXPECT_TRUE(sent(exchange()).starts_with("09 Sep 2001user:"));
}

}  // namespace
}  // namespace braid::test
