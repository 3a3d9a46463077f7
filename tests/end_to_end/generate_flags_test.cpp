// The options of `braid generate`, the model's own defaults, and a chat on standard input.
#include <set>

#include "megatron_core/support/text.h"
#include "tests/support/tuning_program.h"

namespace braid::test {
namespace {

class GenerateFlags : public TuningTest {
 protected:
  GenerateFlags() {
    make_base(" model.encoder_seq_length=256");
    folder.write("asked.jsonl",
                 "{\"prompt\": \"heron\"}\n{\"prompt\": \"two boats\"}\n{\"prompt\": \"a\"}\n");
    store_defaults(Json::object());
  }

  // The model then writes only small letters, and never stops by itself.
  void store_defaults(Json settings) const {
    for (int token = 0; token < 257; ++token) {
      if (token < 'a' || token > 'z') settings["suppress_tokens"].push_back(token);
    }
    folder.write("runs/base/final/generation_config.json", settings.dump());
  }

  void store_chat_template() const {
    folder.write("runs/base/final/chat_template.jinja",
                 "{% for tool in tools or [] %}[{{ tool.function.name }}]{% endfor %}"
                 "{% for m in messages %}{{ m.role }}:{{ m.content }}{{ eos_token }}{% endfor %}"
                 "{% if add_generation_prompt %}assistant:{% endif %}");
  }

  std::string said(const std::string& options) const {
    const Outcome outcome = braid("generate runs/base " + options);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.out;
  }
  std::string twelve(const std::string& options = "") const {
    return said("--prompt heron --max-new-tokens 12 " + options);
  }
  std::vector<Json> lines(const std::string& options) const {
    std::vector<Json> all;
    for (const std::string& line : split(trim(said(options)), '\n')) all.push_back(Json::parse(line));
    return all;
  }
};

TEST_F(GenerateFlags, SamplesFollowEachOtherAndKeepTheirTextsWhenMoreAreAsked) {
  const std::string sampled = "--temperature 2 --max-new-tokens 8 ";
  const std::vector<Json> one = lines(sampled + "--input asked.jsonl"),
                          three = lines(sampled + "--input asked.jsonl --samples 3 --batch-size 2");
  ASSERT_EQ(three.size(), 9);
  EXPECT_EQ(std::set(three.begin(), three.end()).size(), 9);
  for (size_t i = 0; i < three.size(); ++i) EXPECT_EQ(three[i]["prompt"], one[i / 3]["prompt"]);
  for (size_t i = 0; i < one.size(); ++i) EXPECT_EQ(three[3 * i], one[i]);
  EXPECT_EQ(lines(sampled + "--prompt heron --samples 3"), std::vector(three.begin(), three.begin() + 3));
  EXPECT_TRUE(mentions(braid("generate runs/base --prompt a --samples 2").err, {"all are alike"}));
}

TEST_F(GenerateFlags, ARecordsPromptFillsTheTemplateAsATypedOneDoes) {
  folder.write("runs/base/final/example_format.json", R"({"prompt_template": "Q: {text} A: {label}"})");
  EXPECT_TRUE(mentions(braid("generate runs/base --input asked.jsonl --max-new-tokens 1").err,
                       {"the first prompt: Q: heron A:"}));
}

TEST_F(GenerateFlags, RecordsGoWhereTheOutputSaysWithTheirColumnsInOrder) {
  const std::string command = "--max-new-tokens 1 --input asked.csv ";
  folder.write("asked.csv", "zone,prompt,id\nx,heron,1\n");
  EXPECT_EQ(said(command + "--output -"), said(command));
  said(command + "--output out.csv");
  EXPECT_TRUE(read_bytes(folder / "out.csv").starts_with("zone,prompt,id,prediction,finish_reason\n"));
  EXPECT_TRUE(is_refused("generate runs/base " + command + "--output new/", {"new/ is a folder"}));
  EXPECT_FALSE(path_exists(folder / "new"));
}

TEST_F(GenerateFlags, AMisplacedWordGetsTheWayForward) {
  EXPECT_TRUE(is_refused("generate runs/base 'The river'", {"--prompt"}));
  EXPECT_TRUE(is_refused("generate runs/base --prompt a temperature=0.5", {"--temperature"}));
  folder.write("asked.txt", "The river\n");
  EXPECT_TRUE(is_refused("generate runs/base --input asked.txt", {"asked.txt:1", "no JSON object", ".csv"}));
}

TEST_F(GenerateFlags, AStopStringEndsTheAnswerBeforeIt) {
  const std::string sampled = "--temperature 2 ", whole = twelve(sampled), stop = whole.substr(7, 3);
  const std::string cut = whole.substr(0, whole.find(stop));
  ASSERT_EQ(whole.size(), 12);
  EXPECT_EQ(twelve(sampled + "--stop '[no,thing]' --stop " + stop + " --stop '{}' trainer.precision=32"),
            cut);
  EXPECT_EQ(twelve(sampled + "--stop " + whole.substr(9) + "X"), whole);
  const std::vector<Json> all = lines(sampled + "--input asked.jsonl --max-new-tokens 12 --stop " + stop);
  EXPECT_EQ(all.at(0), (Json{{"prompt", "heron"}, {"prediction", cut}, {"finish_reason", "stop"}}));
  EXPECT_EQ(all.at(1)["finish_reason"], "length");

  store_defaults({{"stop_strings", stop}});
  EXPECT_EQ(twelve(sampled), cut);
  EXPECT_EQ(twelve(sampled + "--stop X"), whole);
}

TEST_F(GenerateFlags, MinPAndThePenaltyChangeTheChoice) {
  EXPECT_NE(twelve("--min-p 0.01"), twelve());
  EXPECT_EQ(twelve("--min-p 1"), twelve());
  const std::string text = "heron" + twelve("--repetition-penalty 1000").substr(0, 5);
  EXPECT_EQ(std::set(text.begin(), text.end()).size(), text.size()) << text;
  EXPECT_NE(twelve("--repetition-penalty 1000"), twelve());
}

TEST_F(GenerateFlags, FlagsComeBeforeTheModelsDefaults) {
  const std::string greedy = twelve(), warm = twelve("--temperature 2 --top-k 5"),
                    narrow = twelve("--temperature 2 --top-k 2");
  store_defaults({{"do_sample", true}, {"temperature", 2}, {"top_k", 5}, {"max_new_tokens", 6}});
  EXPECT_EQ(said("--prompt heron"), warm.substr(0, 6));
  EXPECT_EQ(twelve("--top-k 2"), narrow);
  EXPECT_EQ(twelve("--temperature 0"), greedy);

  store_defaults({{"num_beams", 4}, {"no_repeat_ngram_size", 2}});
  EXPECT_TRUE(mentions(braid("generate runs/base --prompt a").err, {"no_repeat_ngram_size and num_beams"}));
  store_defaults({{"do_sample", true}, {"top_p", 7}});
  EXPECT_TRUE(is_refused("generate runs/base --prompt a", {"generation_config.json", "top_p of 7"}));
  EXPECT_EQ(twelve("--temperature 0"), greedy);
  store_defaults({{"top_k", "many"}});
  EXPECT_TRUE(is_refused("generate runs/base --prompt a", {"generation_config.json", "top_k", "integer"}));
}

TEST_F(GenerateFlags, KeysChooseTheLayoutAndNeverChangeAnExactText) {
  const std::string sampled =
      "--input asked.jsonl --samples 3 --top-p 0.9 --max-new-tokens 40 trainer.exact=true";
  EXPECT_EQ(said(sampled + " trainer.devices=8 model.tensor_model_parallel_size=2 "
                           "model.pipeline_model_parallel_size=2 --batch-size 2"),
            said(sampled));
  EXPECT_TRUE(is_refused("generate runs/base --prompt a model.optim.lr=1", {"model.optim.lr"}));
}

TEST_F(GenerateFlags, RecordsMayComeThroughAPipe) {
  const std::string from_file = said("--input asked.jsonl --max-new-tokens 5");
  const auto piped = [&](const std::string& source) {
    return braid("generate runs/base --input - --max-new-tokens 5", "true && " + source + " |");
  };
  const Outcome outcome = piped("cat asked.jsonl");
  EXPECT_EQ(outcome.out, from_file);
  EXPECT_TRUE(mentions(outcome.err, {"3 answers with 15 tokens"}));
  EXPECT_TRUE(says_once(piped("true"), 2, {"no record"}));
  EXPECT_TRUE(says_once(piped(R"(echo '{"prompt": "a", "finish_reason": null}')"), 2,
                        {"stdin:1", "'finish_reason' already"}));
  EXPECT_TRUE(is_refused("generate runs/base --input - --output asked.jsonl --overwrite <asked.jsonl",
                         {"would be lost"}));
}

TEST_F(GenerateFlags, PredictionsWithoutAFinishReasonAreReplacedToo) {
  folder.write("old.csv", "prompt,prediction\na,b\n");
  folder.write("old.jsonl", R"({"prompt": "a", "prediction": "b"})");
  folder.write("new.jsonl", R"({"prompt": "a", "prediction": "b", "finish_reason": "stop"})");
  for (const std::string name : {"old.csv", "old.jsonl", "new.jsonl"})
    EXPECT_TRUE(succeeds("generate runs/base --input asked.jsonl --max-new-tokens 1 --output " + name));
}

TEST_F(GenerateFlags, ToolsGoToEachConversationThatHasNone) {
  store_chat_template();
  folder.write("tools.json", R"([{"type": "function", "function": {"name": "tide"}}])");
  const auto sent = [&](const std::string& record) {
    folder.write("chat.jsonl", OrderedJson::parse(record).dump());
    return braid("generate runs/base --chat --tools tools.json --input chat.jsonl --max-new-tokens 0").err;
  };
  EXPECT_TRUE(mentions(sent(R"({"prompt": "when?"})"), {"prompt: [tide]user:when?"}));
  EXPECT_TRUE(mentions(sent(R"({"messages": [{"role": "user", "content": "when?"}],
                               "tools": [{"type": "function", "function": {"name": "wind"}}]})"),
                       {"prompt: [wind]user:when?"}));
  EXPECT_EQ(twelve("--chat --tools tools.json"),
            said("--max-new-tokens 12 --raw --prompt '[tide]user:heron<|endoftext|>assistant:'"));

  EXPECT_TRUE(is_refused("generate runs/base --prompt a --tools tools.json", {"--tools needs --chat"}));
  for (const std::string bad : {"[]", "[1]", "[{"}) {
    folder.write("tools.json", bad);
    EXPECT_TRUE(is_refused("generate runs/base --chat --prompt a --tools tools.json", {"tools.json"})) << bad;
  }
}

TEST_F(GenerateFlags, AChatOnStandardInputRemembersItsTurns) {
  EXPECT_TRUE(is_refused("generate runs/base --chat </dev/null", {"no chat template"}));
  store_chat_template();
  folder.write("typed.txt", "heron\r\n\n  \nand then?");
  const std::string chat = "--chat --system brief --max-new-tokens 12 ";
  const std::string first = said(chat + "--prompt heron");
  const auto message = [](const char* role, const std::string& text) {
    return Json{{"role", role}, {"content", text}};
  };
  const Json turns{message("user", "heron"), message("assistant", first), message("user", "and then?")};
  folder.write("chat.jsonl", Json{{"messages", turns}}.dump());
  const std::string second = lines(chat + "--input chat.jsonl").at(0)["prediction"];
  EXPECT_EQ(said(chat + "<typed.txt"), first + "\n" + second + "\n");
  EXPECT_EQ(said(chat + "</dev/null"), "");

  folder.write("typed.txt", "heron\n" + std::string(300, 'x'));
  const Outcome too_long = braid("generate runs/base " + chat + "<typed.txt");
  EXPECT_EQ(too_long.out, first + "\n");
  EXPECT_TRUE(says_once(too_long, 2, {"tokens", "256"}));
}

TEST_F(GenerateFlags, ThatCannotWorkAreRefusedByName) {
  for (const auto& [options, part] :
       std::map<std::string, std::string>{{"", "--prompt, --input or --chat"},
                                          {"--prompt a --min-p 1.5", "--min-p"},
                                          {"--prompt a --repetition-penalty 0", "--repetition-penalty"},
                                          {"--prompt a --samples 0", "--samples"},
                                          {"--prompt a --max-new-tokens 1.5", "--max-new-tokens"},
                                          {"--chat --samples 2", "--samples"},
                                          {"--prompt a --stop ''", "stop string is empty"},
                                          {"--prompt a --stop \xff", "UTF-8"},
                                          {"--prompt two words", "words"}})
    EXPECT_TRUE(is_refused("generate runs/base " + options, {part})) << options;
}

}  // namespace
}  // namespace braid::test
