// The .bin and .idx files that `preprocess` writes, and what a run checks of them.
#include <csignal>
#include <filesystem>

#include "tests/support/tiny_program.h"

namespace braid::test {
namespace {

class TokenFiles : public TinyProgramTest {
 protected:
  TokenFiles() {
    std::string lines;
    for (int number = 0; number < 60; ++number)
      lines += Json{{"text", fmt::format("abba {} baab", number)}}.dump() + "\n";
    folder.write("texts.jsonl", lines);
    // Two tokenizers of one size and with one end token, whose other ids differ.
    for (const auto& [name, a] : {std::pair{"one.json", 0}, {"other.json", 1}}) {
      const Json vocabulary{{"a", a}, {"b", 1 - a}, {"<unk>", 2}};
      folder.write(name,
                   Json{{"model", {{"vocab", vocabulary}, {"merges", Json::array()}, {"unk_token", "<unk>"}}},
                        {"added_tokens", {{{"id", 3}, {"content", "</s>"}, {"special", true}}}}}
                       .dump());
    }
  }

  static std::string preprocess(const std::string& options) {
    return "preprocess --input texts.jsonl --output-prefix out/p " + options;
  }
  static std::string train(const std::string& overrides = "") {
    return "train tiny.yaml trainer.max_steps=1 model.data.data_prefix=out/p_text_document " + overrides;
  }
  static std::string with_tokenizer(const std::string& file) {
    return "'model.tokenizer={library: huggingface, type: " + file + "}'";
  }
  std::string pair() const {
    const std::string prefix = folder / "out/p_text_document";
    return path_exists(prefix + ".idx") ? read_bytes(prefix + ".bin") + read_bytes(prefix + ".idx") : "";
  }
  void remove_label() const { std::filesystem::remove(folder / "out/p_text_document.braid.json"); }
};

TEST_F(TokenFiles, APrefixIsReplacedOnlyIfTheUserSaysSo) {
  folder.write("out/notes.partial-1", "the user's");
  ASSERT_TRUE(succeeds(preprocess("--tokenizer bytes")));
  const std::string before = pair();
  EXPECT_TRUE(
      is_refused(preprocess("--tokenizer bytes --append-eod"), {"p_text_document.idx", "--overwrite"}));
  EXPECT_EQ(pair(), before);
  EXPECT_TRUE(succeeds(preprocess("--tokenizer bytes --append-eod --overwrite")));
  EXPECT_NE(pair(), before);
  EXPECT_TRUE(path_exists(folder / "out/notes.partial-1"));
  folder.write("out/p_title_document.bin", "the user's");
  EXPECT_TRUE(is_refused(preprocess("--tokenizer bytes --json-keys title"), {"p_title_document.bin"}));
}

TEST_F(TokenFiles, AFullDiskOrAKillLeavesTheOldPairOrTheNewOrNone) {
  const std::string replace = preprocess("--tokenizer bytes --append-eod --overwrite");
  ASSERT_TRUE(succeeds(replace));
  const std::string after = pair();
  for (const int signal : {0, SIGKILL}) {
    for (int nth = 1, status = 1; status != 0; ++nth) {
      ASSERT_TRUE(succeeds(preprocess("--tokenizer bytes --overwrite")));
      const std::string before = pair();
      status = braid(replace, file_fault(nth, signal)).status;
      EXPECT_TRUE(pair().empty() || pair() == before || pair() == after) << nth;
      if (pair().empty()) {
        EXPECT_TRUE(succeeds(preprocess("--tokenizer bytes")));
      }
    }
  }
}

TEST_F(TokenFiles, DocumentsWithNoEndTokenAreRefusedUnlessTheConfigAgrees) {
  ASSERT_TRUE(succeeds(preprocess("--tokenizer bytes")));
  EXPECT_TRUE(is_refused(train(), {"without --append-eod", "model.data.append_eod=false"}));
  EXPECT_TRUE(is_refused(train("model.data.append_eod=false model.data.reset_attention_mask=true"),
                         {"without --append-eod"}));
  remove_label();
  EXPECT_TRUE(is_refused(train(), {"without --append-eod"}));
  EXPECT_TRUE(succeeds(train("model.data.append_eod=false")));
  // A run that has begun on such a file, as an earlier braid let it, goes on.
  EXPECT_TRUE(succeeds(train("trainer.max_steps=2")));
  EXPECT_TRUE(is_refused(train("trainer.max_steps=3 trainer.data_stage=2 model.data.append_eod=true"),
                         {"without --append-eod"}));
}

TEST_F(TokenFiles, AnotherTokenizerOrNoneIsRefused) {
  ASSERT_TRUE(succeeds(preprocess("--tokenizer one.json --append-eod")));
  EXPECT_TRUE(is_refused(train(with_tokenizer("other.json")), {"made with one.json", "other.json"}));
  EXPECT_TRUE(is_refused(train(), {"made with one.json", "the byte tokenizer", "model.tokenizer"}));
  ASSERT_TRUE(succeeds(train(with_tokenizer("one.json"))));
  EXPECT_TRUE(succeeds(train("name=saved " + with_tokenizer("runs/tiny/final"))));
  remove_label();
  EXPECT_TRUE(is_refused(train("name=bare"), {"end with the id 3", "256"}));
}

TEST_F(TokenFiles, TheId256IsNotTakenToEndADocumentOfAnUnknownTokenizer) {
  ASSERT_TRUE(succeeds("preprocess --input text.txt --tokenizer bytes --output-prefix out/p"));
  std::string bytes = read_bytes(folder / "out/p_text_document.bin");
  bytes[21] = 1;  // the high byte of an id
  folder.write("out/p_text_document.bin", bytes);
  const std::string wide = "model.override_vocab_size=512 ";
  EXPECT_TRUE(is_refused(train(wide), {"not known which id ends a document"}));
  EXPECT_TRUE(is_refused(train(wide + "model.data.append_eod=false model.data.eod_mask_loss=true"),
                         {"not known which id ends a document"}));
  EXPECT_TRUE(succeeds(train(wide + "model.data.append_eod=false")));
}

TEST_F(TokenFiles, ABinIsKnownByItsTokensWhateverItsLabelSays) {
  folder.write("texts.jsonl", times(3000, Json{{"text", std::string(200, 'a')}}.dump() + "\n"));
  const std::string brief = "trainer.limit_val_batches=1 ";
  ASSERT_TRUE(succeeds(preprocess("--tokenizer bytes --append-eod")));
  ASSERT_TRUE(succeeds(train(brief)));
  EXPECT_FALSE(path_exists(folder / "cache/braid/data"));  // the label has served
  EXPECT_TRUE(mentions(braid(train(brief + "model.data.data_prefix=texts.jsonl")).out, {"finished already"}));
  const std::string path = folder / "out/p_text_document.bin";
  const auto time = std::filesystem::last_write_time(path);
  File(path, File::Mode::Append).write_at(1000, "b");
  std::filesystem::last_write_time(path, time);
  EXPECT_TRUE(is_refused(train(brief), {"contents of the data's files"}));
  File(path, File::Mode::Append).append("aa");
  EXPECT_TRUE(is_refused(train("name=longer"), {"do not belong together"}));
}

TEST_F(TokenFiles, TokensAreNoMoreReadableThanTheirText) {
  using std::filesystem::perms;
  std::filesystem::permissions(folder / "texts.jsonl", perms::owner_read);
  folder.write("examples.jsonl", times(40'000, R"({"input": "one", "output": "two"})"
                                               "\n"));
  ASSERT_TRUE(succeeds(preprocess("--tokenizer bytes")));
  ASSERT_TRUE(succeeds(train("model.data.data_prefix=texts.jsonl model.data.index_mapping_dir=out")));
  ASSERT_TRUE(
      succeeds("train tiny.yaml name=tuned trainer.max_steps=1 'model.data={train_ds: [examples.jsonl], "
               "index_mapping_dir: out}' '~model.data.data_prefix'"));
  int files = 0;
  for (const auto& entry : std::filesystem::directory_iterator(folder / "out")) {
    EXPECT_EQ(entry.status().permissions() & (perms::group_all | perms::others_all), perms::none) << entry;
    ++files;
  }
  EXPECT_GE(files, 7);
}

}  // namespace
}  // namespace braid::test
