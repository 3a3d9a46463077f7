// Configs and data as people really save them.
#include "megatron_core/support/text.h"
#include "tests/support/tiny_program.h"

namespace braid::test {
namespace {

// The text must be ASCII.
std::string utf16(const std::string& text) {
  std::string bytes = "\xff\xfe";
  for (const char letter : text) bytes += {letter, '\0'};
  return bytes;
}

std::string from_windows(const std::string& text) { return "\xef\xbb\xbf" + replace_all(text, "\n", "\r\n"); }

class MessyFiles : public TinyProgramTest {
 protected:
  std::string trained(const std::string& arguments) {
    const std::string name = fmt::format("run{}", ++runs_);
    EXPECT_TRUE(succeeds(fmt::format("train {} trainer.max_steps=2 name={}", arguments, name)));
    return weights(name);
  }

 private:
  int runs_ = 0;
};

TEST_F(MessyFiles, AConfigMeansTheSameHoweverItIsSaved) {
  const std::string clean = read_bytes(folder / "tiny.yaml");
  const std::string expected = trained("tiny.yaml");
  const std::string loose =
      replace_all(replace_all(clean, "CosineAnnealing", "cosineannealing"), "32", "'32'") +
      "  micro_batch_size: AUTO";
  for (const std::string& text :
       {from_windows(clean), utf16(clean), "\n---\n" + replace_all(clean, "\n", "  \n\n"), loose}) {
    folder.write("mes réglages.yaml", text);
    EXPECT_TRUE(trained("'mes réglages.yaml'") == expected) << text;
  }
  folder.write("twice.yaml", clean + "  num_layers: 3\n");
  EXPECT_TRUE(is_refused("train twice.yaml", {"twice.yaml:14", "'num_layers'", "twice.yaml:6"}));
}

TEST_F(MessyFiles, ExamplesMeanTheSameHoweverTheyAreSaved) {
  const Json records =
      Json::parse(R"([{"input": "a \"]},", "output": "7"}, {"input": "${b} {input}\\", "output": "8"},
                                       {"input_ids": [5, 6], "labels": [-100, 6]}])");
  std::string lines;
  std::string blocks;
  for (const Json& record : records) {
    lines += record.dump() + "\n";
    blocks += record.dump(2) + "\n";
  }
  const std::string run =
      "tiny.yaml '~model.data' model.encoder_seq_length=32 'model.data.train_ds=[données (2).json]'";
  folder.write("données (2).json", lines);
  const std::string expected = trained(run);
  const std::string numbers = replace_all(replace_all(lines, R"("7")", "7"), "-100,6", R"("-100",6.0)");
  for (const std::string& text :
       {from_windows(lines), utf16(lines), "\n" + replace_all(lines, "\n", "\n \n"), std::string(trim(lines)),
        numbers, records.dump(), from_windows(records.dump(2)), utf16(records.dump(4) + "\n"), blocks}) {
    folder.write("données (2).json", text);
    EXPECT_TRUE(trained(run) == expected) << text;
  }
  folder.write("données (2).json", records[1].dump());
  EXPECT_TRUE(mentions(braid("train " + run).out, {R"(: ${b} {input}\[[ 8)"}));
  folder.write("données (2).json", R"({"input": "a", "output": 2.0})");
  EXPECT_TRUE(mentions(braid("train " + run + " name=point").out, {"[[ 2.0<"}));
}

TEST_F(MessyFiles, ACorpusMayBeAnArrayUnderAnyNameAndPathsMayStartAtHome) {
  Json records;
  std::string lines;
  for (int line = 0; line < 40; ++line)
    lines += records.emplace_back(Json{{"text", line * 100'003}}).dump() + "\n";
  folder.write("lines.jsonl", lines);
  folder.write("home/array.txt", records.dump(1));
  const std::string expected = trained("tiny.yaml model.data.data_prefix=lines.jsonl");
  const Outcome outcome = braid(
      "train tiny.yaml trainer.max_steps=2 'model.data.data_prefix=~/home/array.txt' "
      "'exp_manager.exp_dir=~/runs'",
      "HOME='" + folder.path() + "'");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_TRUE(weights("tiny") == expected);
  folder.write("play.txt", "[{Enter} the Ghost]\n" + std::string(200, 'o'));
  EXPECT_TRUE(mentions(braid("train tiny.yaml name=play model.data.data_prefix=play.txt").out,
                       {"221 tokens in 1 document"}));
}

TEST_F(MessyFiles, AFolderPassesOverWhatIsPlainlyNotTextAndNamesIt) {
  using namespace std::string_literals;
  const std::string picture = "\x89PNG\r\n\x1a\n\0\0\0\rIHDR"s;
  folder.write("corpus/notes", utf16(read_bytes(folder / "text.txt")));
  folder.write("corpus/plots/loss.png", picture);
  const std::string expected = trained("tiny.yaml");
  EXPECT_TRUE(trained("tiny.yaml model.data.data_prefix=corpus") == expected);
  // The second time, the tokens come from the cache.
  for (const std::string source : {"corpus", "corpus/*"}) {
    EXPECT_TRUE(mentions(braid("verify tiny.yaml --steps 1 'model.data.data_prefix=" + source + "'").out,
                         {"passing over 1 file, which is not text: corpus/plots/loss.png"}));
  }
  EXPECT_TRUE(is_refused("train tiny.yaml model.data.data_prefix=corpus/plots", {"no text", "loss.png"}));
  EXPECT_TRUE(
      is_refused("train tiny.yaml model.data.data_prefix=corpus/plots/loss.png", {"loss.png:1", "not text"}));
}

TEST_F(MessyFiles, AFolderDoesNotPassOverDataThatBraidCannotRead) {
  using namespace std::string_literals;
  for (const auto& [name, bytes] : {std::pair{"shard.parquet", "PAR1\0\0"s},
                                    {"damaged.jsonl", "\0\0\0\0"s},
                                    {"unmarked.txt", "a\0b\0"s},
                                    {"latin1.rst", "caf\xe9 au lait"s}}) {
    const std::string corpus = std::string("with-") + name + "/";
    folder.write(corpus + "text.txt", read_bytes(folder / "text.txt"));
    folder.write(corpus + name, bytes);
    EXPECT_TRUE(is_refused("train tiny.yaml model.data.data_prefix=" + corpus, {corpus + name}));
  }
}

TEST_F(MessyFiles, ABrokenArrayIsRefusedAtItsLineAndItem) {
  const auto refused = [&](const std::string& rest, const std::vector<std::string>& parts) {
    folder.write("bad.json", "[\n{\"text\":\n\"a\"}" + rest);
    return is_refused("preprocess --input bad.json --tokenizer bytes --output-prefix out", parts);
  };
  EXPECT_TRUE(refused(",\n{\"body\": 1}]", {"bad.json:4, item 2", "no field 'text'"}));
  EXPECT_TRUE(refused(",\n\"b\"]", {"bad.json:4, item 2", "JSON string"}));
  EXPECT_TRUE(refused(",,]", {"item 2", "missing"}));
  EXPECT_TRUE(refused("\n{}]", {"bad.json:4", "comma"}));
  EXPECT_TRUE(refused(",\n", {"ends inside"}));
  EXPECT_TRUE(refused("]\n[]", {"bad.json:4", "more follows"}));
}

}  // namespace
}  // namespace braid::test
