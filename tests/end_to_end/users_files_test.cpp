// braid destroys nothing that it did not write, and does not call a lost result a success.
#include <filesystem>

#include "tests/support/tiny_program.h"

namespace braid::test {
namespace {

class UsersFiles : public TinyProgramTest {};

TEST_F(UsersFiles, AConfigBesideAnotherToolsMetricsIsNoRun) {
  const std::string config = read_bytes(folder / "tiny.yaml"), metrics = "{\"step\": 1, \"loss\": 2.5}\n";
  folder.write("config.yaml", config);
  folder.write("metrics.jsonl", metrics);
  ASSERT_TRUE(succeeds("train config.yaml"));
  EXPECT_TRUE(path_exists(folder / "runs/config/final"));
  EXPECT_TRUE(is_refused("train config.yaml exp_manager.explicit_log_dir=.",
                         {"config.yaml was not written by a run"}));
  EXPECT_EQ(read_bytes(folder / "config.yaml"), config);
  EXPECT_EQ(read_bytes(folder / "metrics.jsonl"), metrics);
}

TEST_F(UsersFiles, AnotherToolsFolderIsRefused) {
  for (const std::string name : {"config.yaml", "metrics.jsonl", "fingerprints.json", "reference_scores.bin",
                                 "traces/step-00000001.json", "final/model.safetensors"}) {
    std::filesystem::remove_all(folder / "other");
    const std::string path = folder.write("other/" + name, R"({"step": 1, "mine": true})");
    EXPECT_TRUE(is_refused("train tiny.yaml exp_manager.explicit_log_dir=other", {"folder of its own"}))
        << name;
    EXPECT_EQ(read_bytes(path), R"({"step": 1, "mine": true})");
  }
  std::filesystem::remove_all(folder / "other");
  const std::string log = folder.write("other/slurm-1.out", "queued");
  EXPECT_TRUE(succeeds("train tiny.yaml exp_manager.explicit_log_dir=other"));
  EXPECT_EQ(read_bytes(log), "queued");
}

TEST_F(UsersFiles, PruningACheckpointLeavesThemAndSaysSo) {
  const std::string train =
      "train tiny.yaml 'exp_manager.checkpoint_callback_params={every_n_train_steps: 1, save_top_k: 0}'";
  EXPECT_EQ(braid(train + " trainer.max_time=0").status, 143);
  const std::string first = "runs/tiny/checkpoints/step-00000001", kept = folder / (first + ".pruned");
  for (const char* name : {"/NOTES.md", "/part-mine.safetensors"}) folder.write(first + name, "mine");
  const Outcome outcome = braid(train);
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_TRUE(mentions(outcome.out, {first + ".pruned: NOTES.md, part-mine.safetensors"}));
  ASSERT_TRUE(succeeds(train));  // a later launch clears up, and must leave them too
  EXPECT_EQ(read_bytes(kept + "/NOTES.md") + read_bytes(kept + "/part-mine.safetensors"), "minemine");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(kept), {}), 2);
  EXPECT_FALSE(path_exists(folder / first));
  EXPECT_FALSE(path_exists(folder / "runs/tiny/checkpoints/step-00000002"));
}

TEST_F(UsersFiles, AResultThatCannotBePrintedIsAFailure) {
  const auto on_full_disk = [&](const std::string& arguments) {
    return braid(arguments, R"(sh -c '"$0" "$@" >/dev/full')");
  };
  EXPECT_EQ(on_full_disk("train tiny.yaml").status, 0);
  for (const char* command : {"inspect tiny.yaml --json", "plan tiny.yaml --json", "eval tiny.yaml", "keys"})
    EXPECT_TRUE(says_once(on_full_disk(command), 1, {"standard output could not be written"})) << command;
}

TEST_F(UsersFiles, EvalScoresTheCheckpointThatItIsGiven) {
  ASSERT_TRUE(succeeds("train tiny.yaml exp_manager.checkpoint_callback_params.save_top_k=-1"));
  const std::vector<double> losses = metric("tiny", "val_loss");
  const std::string early = "runs/tiny/checkpoints/step-00000005";
  EXPECT_EQ(report_of(braid("eval " + early))["val_loss"], losses.front());
  EXPECT_EQ(report_of(braid("eval " + early + "/config.yaml"))["val_loss"], losses.front());
  EXPECT_EQ(report_of(braid("eval runs/tiny"))["val_loss"], losses.back());
  EXPECT_TRUE(is_refused("train " + early + "/config.yaml", {"resume_from_checkpoint=" + early}));
  ASSERT_TRUE(succeeds("train tiny.yaml name=other"));
  EXPECT_TRUE(is_refused(
      "train tiny.yaml name=other trainer.max_steps=20 exp_manager.resume_from_checkpoint=" + early,
      {"by another way", "name=NAME"}));
  EXPECT_LT(std::ranges::count(braid("eval --help").out, '\n'), 30);
}

TEST_F(UsersFiles, ARecordsEscapeSequencesAreShownAsText) {
  folder.write("sly.jsonl", R"({"input": "a\u001b[2J\r", "output": "\u009b1m"})");
  folder.write("bad.jsonl", R"({"\u001b[2J": "a"})");
  const std::string tune = " tiny.yaml '~model.data.data_prefix' trainer.max_steps=1 model.data.train_ds=";
  for (const std::string command : {"train", "inspect"})
    EXPECT_TRUE(mentions(braid(command + tune + "sly.jsonl").out, {R"(a\u001b[2J)", R"(\u009b1m)"}))
        << command;
  EXPECT_EQ(braid("inspect" + tune + "bad.jsonl").err.find('\x1b'), std::string::npos);
}

}  // namespace
}  // namespace braid::test
