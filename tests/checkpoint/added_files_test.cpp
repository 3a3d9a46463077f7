// Data stages that add files to a source, and data that is known by its whole contents.
#include <filesystem>
#include <set>

#include "megatron_core/io/checksums.h"
#include "tests/support/program.h"

namespace braid::test {
namespace {

// With a rate of 0 and one sample a step, a step's loss tells which sample it had.
class AddedFiles : public ProgramTest {
 protected:
  AddedFiles() {
    folder.write("run.yaml", R"(trainer: {precision: 32, val_check_interval: 999}
model:
  num_layers: 1
  hidden_size: 16
  num_attention_heads: 2
  encoder_seq_length: 16
  global_batch_size: 1
  init_method_std: 0.5
  optim: {lr: 0}
)");
  }

  void write_examples(const std::string& path, int first, int count) const {
    std::string lines;
    for (int number = first; number < first + count; ++number)
      lines +=
          Json{{"input", std::to_string(number)}, {"output", std::to_string(number * number)}}.dump() + "\n";
    folder.write(path, lines);
  }
  // With its end-of-document token, the text has that many samples.
  void write_text(const std::string& path, size_t samples) const {
    std::string text;
    for (int number = 0; text.size() < 16 * samples; ++number)
      text += path.back() + std::to_string(number * number);
    folder.write(path, text.substr(0, 16 * samples));
  }
  std::string train(int stage, int steps, const std::string& data) const {
    const Outcome outcome = braid(
        fmt::format("train run.yaml trainer.data_stage={} trainer.max_steps={} {}", stage, steps, data));
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.out;
  }
  std::set<double> samples_of(Range steps) const {
    const std::vector<double> losses = metric("run", "loss");
    return {losses.begin() + steps.begin, losses.begin() + steps.end};
  }
};

TEST_F(AddedFiles, ExamplesComeOnceAnEpochAsFilesAreAddedToTheList) {
  write_examples("a.jsonl", 10, 12);
  write_examples("b.jsonl", 30, 8);
  write_examples("c.jsonl", 50, 5);
  const std::string key = "model.data.train_ds.file_names=";
  train(1, 7, key + "[a.jsonl]");
  EXPECT_TRUE(
      mentions(train(2, 10, key + "[b.jsonl,a.jsonl]"), {"a.jsonl goes on after its first 7 samples"}));
  train(2, 12, key + "[b.jsonl,a.jsonl]");
  train(3, 26, key + "[a.jsonl,c.jsonl,b.jsonl]");
  train(4, 50, key + "[a.jsonl,c.jsonl,b.jsonl]");
  EXPECT_EQ(samples_of({0, 25}).size(), 25);
  EXPECT_EQ(samples_of({25, 50}), samples_of({0, 25}));
}

TEST_F(AddedFiles, ACorpusFolderGoesOnWhenItGainsAFile) {
  const std::string data = "model.data.data_prefix=corpus model.data.splits_string=1,0,0";
  write_text("corpus/m", 12);
  train(1, 7, data);
  write_text("corpus/a", 8);
  train(2, 11, data);
  std::filesystem::remove_all(folder / "cache");
  train(2, 40, data);
  EXPECT_EQ(samples_of({0, 20}).size(), 20);
  EXPECT_EQ(samples_of({20, 40}), samples_of({0, 20}));
}

// The new file comes first, so the end of the whole folder has tokens that the first stage trained on.
TEST_F(AddedFiles, EachPartKeepsItsOwnValidationShareInTrainingAndInEval) {
  const std::string shares = " model.data.splits_string=3,1,0";
  write_text("corpus/m", 12);
  write_text("corpus/a", 12);
  double sum = 0;
  for (const std::string name : {"m", "a"}) {
    ASSERT_TRUE(succeeds(
        fmt::format("train run.yaml trainer.max_steps=1 name={0} model.data.data_prefix=corpus/{0}", name) +
        shares));
    sum += metric(name, "val_loss").back();
  }
  train(1, 2, "model.data.data_prefix=corpus/m" + shares);
  train(2, 4, "model.data.data_prefix=corpus" + shares);
  EXPECT_NEAR(metric("run", "val_loss").back(), sum / 2, 1e-5);
  EXPECT_NEAR(report_of(braid("eval runs/run"))["val_loss"].get<double>(), sum / 2, 1e-5);
}

TEST_F(AddedFiles, HeldOutExamplesStayHeldOutWhenAFolderGainsAFile) {
  const std::string data = "model.data.train_ds.file_names=[set] model.data.validation_fraction=0.25";
  write_examples("set/m.jsonl", 10, 12);
  train(1, 9, data);
  write_examples("set/a.jsonl", 30, 5);
  EXPECT_TRUE(mentions(train(2, 26, data), {"set/m.jsonl goes on after its first 9 samples"}));
  const std::set<double> first = samples_of({0, 9}), later = samples_of({9, 26});
  EXPECT_TRUE(std::ranges::includes(later, first));
  EXPECT_LE(later.size(), 9 + 4);
}

TEST_F(AddedFiles, AStageAfterAReleasedCheckpointGoesOnToo) {
  write_examples("a.jsonl", 10, 12);
  write_examples("b.jsonl", 30, 8);
  train(1, 7, "model.data.train_ds.file_names=[a.jsonl]");
  const std::string checkpoint = folder / "runs/run/checkpoints/step-00000007";
  Json manifest = load_json(checkpoint + "/manifest.json");
  manifest["fingerprints"]["method"] = 2;
  for (const char* field : {"method", "files", "source"}) manifest["stages"][0]["sources"][0].erase(field);
  save_json(checkpoint + "/manifest.json", manifest);
  Checksums sums = read_checksums(checkpoint);
  sums["manifest.json"] = checksum_of(checkpoint + "/manifest.json");
  write_checksums(checkpoint, sums);
  train(2, 20, "model.data.train_ds.file_names=[b.jsonl,a.jsonl]");
  EXPECT_EQ(samples_of({0, 20}).size(), 20);
}

TEST_F(AddedFiles, EachSectionOfTheConfigTakesItsOwnSplitOfAFolder) {
  write_examples("set/train.jsonl", 10, 4);
  write_examples("set/dev.jsonl", 20, 3);
  write_examples("set/test.jsonl", 30, 2);
  const std::string sections =
      "'model.data={train_ds: [set], validation_ds: [set], test_ds: {file_names: [set]}}'";
  EXPECT_TRUE(mentions(train(1, 4, sections), {"of 4 samples"}));
  const Json report = report_of(braid("eval run.yaml " + sections));
  EXPECT_EQ(report["samples"], 3);
  EXPECT_EQ(report["test_samples"], 2);

  write_text("corpus/train", 5);
  write_text("corpus/valid", 2);
  const std::string corpora =
      "train run.yaml name=text model.data.data_prefix=corpus model.data.validation_data_prefix=";
  EXPECT_TRUE(is_refused(corpora + "[1,corpus,2,corpus]", {"takes no weights"}));
  EXPECT_TRUE(mentions(braid(corpora + "corpus").out, {"of 5 samples", "validation on 2 of 2"}));
}

// A sample of 4 million tokens covers a part of this corpus, and one of 4,096 next to none.
TEST_F(AddedFiles, AnEditAnywhereIsSeenThoughTheSizeAndTheTimeAreKept) {
  const std::string data = "model.data.data_prefix=big.txt model.data.splits_string=1,0,0";
  const std::string text = times(600'000, "0123456789"), path = folder.write("big.txt", text);
  const auto time = std::filesystem::last_write_time(path);
  train(1, 2, data);
  for (const size_t place : {300, 3'000'333}) {
    folder.write("big.txt", std::string(text).replace(place, 1, "x"));
    std::filesystem::last_write_time(path, time);
    EXPECT_TRUE(is_refused("train run.yaml trainer.max_steps=2 " + data, {"contents of the data's files"}));
  }
  folder.write("copy.txt", text);
  const std::string same = train(1, 2, data + " model.data.data_prefix=copy.txt");
  EXPECT_TRUE(mentions(same, {"finished already"}));
  EXPECT_FALSE(mentions(same, {"tokenized"}));
  EXPECT_FALSE(mentions(train(2, 3, data), {"goes on after"}));
}

}  // namespace
}  // namespace braid::test
