// What happens to a run's folder, data and process while it runs, or between its launches.
#include <csignal>
#include <filesystem>

#include "tests/support/tiny_program.h"

namespace braid::test {
namespace {

class Surprises : public TinyProgramTest {
 protected:
  // Starts the run, and once it has reported a step, runs the script, in which $run is the run's process.
  Outcome during(const std::string& arguments, const std::string& script) {
    folder.write(
        "during.sh",
        fmt::format("'{}' train tiny.yaml trainer.max_steps=100000 {} & run=$!\n"
                    "until [ -s runs/tiny/metrics.jsonl ]; do kill -0 $run || exit 9; sleep 0.02; done\n"
                    "braid='{}'; {}\nwait $run\n",
                    program, arguments, program, script));
    program = "bash";
    const Outcome outcome = braid("during.sh");
    program = program_path();
    return outcome;
  }

  void write_examples(int count, const std::string& last_answer) const {
    std::string lines;
    for (int number = 0; number < count; ++number)
      lines += Json{{"input", std::string(60, 'q') + std::to_string(number)}, {"output", "a"}}.dump() + "\n";
    folder.write("examples.jsonl", lines + Json{{"input", "q"}, {"output", last_answer}}.dump() + "\n");
  }

  int64_t files_in(const std::string& path) const {
    return std::distance(std::filesystem::directory_iterator(folder / path), {});
  }

  const std::string tuning_ =
      "train tiny.yaml '~model.data' model.encoder_seq_length=80 "
      "model.data.train_ds.file_names=examples.jsonl ";
};

TEST_F(Surprises, ARunTouchesOnlyTheFolderThatItLocked) {
  const Outcome outcome =
      during("", "mv runs/tiny runs/moved; $braid train tiny.yaml; cp -r runs/tiny second; kill $run");
  EXPECT_EQ(outcome.status, 143) << outcome.err;
  EXPECT_EQ(std::system(fmt::format("diff -r '{0}/runs/tiny' '{0}/second'", folder.path()).c_str()), 0);
  const Outcome resumed = braid("train runs/moved/config.yaml trainer.max_time=0");
  EXPECT_TRUE(mentions(resumed.out, {"resuming from runs/moved/checkpoints"})) << resumed.err;
}

// The run is suspended at one of its changes to a file, and its folder is renamed if a save is under way.
TEST_F(Surprises, ASaveFollowsARenameAtAnyMoment) {
  const std::string braid_program = std::exchange(program, "bash");
  int renames = 0;
  for (int nth = 10; nth < 45; ++nth) {
    folder.write("rename.sh",
                 fmt::format("rm -rf runs; {} '{}' train tiny.yaml trainer.max_steps=3 trainer.threads=1 "
                             "exp_manager.checkpoint_callback_params.every_n_train_steps=1 & run=$!\n"
                             "while grep -qs 'State:.[RSD]' /proc/$run/status; do sleep 0.01; done\n"
                             "if ls runs/tiny/checkpoints/*.partial-/*; then mv runs/tiny runs/moved; fi\n"
                             "kill -CONT $run; wait $run\n",
                             file_fault(nth, SIGSTOP), braid_program));
    const Outcome outcome = braid("rename.sh");
    ASSERT_EQ(outcome.status, 0) << nth << ": " << outcome.err;
    if (!path_exists(folder / "runs/moved")) continue;
    ++renames;
    EXPECT_FALSE(path_exists(folder / "runs/tiny")) << nth;
    EXPECT_TRUE(path_exists(folder / "runs/moved/checkpoints/step-00000003")) << nth;
  }
  EXPECT_GT(renames, 10);
}

TEST_F(Surprises, TheConfigInARenamedFolderMeansThatFolder) {
  ASSERT_TRUE(succeeds("train tiny.yaml"));
  const double loss = metric("tiny", "val_loss").back();
  std::filesystem::rename(folder / "runs/tiny", folder / "runs/moved");
  ASSERT_TRUE(succeeds("train tiny.yaml trainer.max_steps=1"));
  EXPECT_NEAR(report_of(braid("eval runs/moved/config.yaml"))["val_loss"].get<double>(), loss, 1e-5);
}

TEST_F(Surprises, AResultWithoutCheckpointsKnowsItsData) {
  const std::string run = "train tiny.yaml exp_manager.create_checkpoint_callback=false";
  ASSERT_TRUE(succeeds(run));
  EXPECT_TRUE(mentions(braid(run).out, {"finished already"}));
  folder.write("text.txt", "!" + read_bytes(folder / "text.txt"));
  EXPECT_TRUE(is_refused(run, {"contents"}));
}

TEST_F(Surprises, OneRewrittenAnswerAmongManyIsNoticed) {
  write_examples(100'000, "yes");
  ASSERT_EQ(braid(tuning_ + "trainer.max_time=0").status, 143);
  write_examples(100'000, "yet");
  EXPECT_TRUE(is_refused(tuning_, {"other training data"}));
}

TEST_F(Surprises, CachedExamplesGiveTheSameRun) {
  write_examples(20'000, "yes");
  const std::string run = tuning_ + "model.data.index_mapping_dir=kept ";
  ASSERT_TRUE(succeeds(run));
  const auto written = std::filesystem::last_write_time(folder / "kept");
  const Outcome again = braid(run + "name=again");
  ASSERT_EQ(again.status, 0) << again.err;
  EXPECT_FALSE(mentions(again.out, {"tokenized into"}));
  EXPECT_EQ(std::filesystem::last_write_time(folder / "kept"), written);
  EXPECT_EQ(weights("again"), weights("tiny"));
  ASSERT_TRUE(succeeds(run + "name=other model.answer_only_loss=false"));
  EXPECT_NE(weights("other"), weights("tiny"));
}

TEST_F(Surprises, ABadIdInValidationDataIsRefusedBeforeTheFirstStep) {
  ASSERT_TRUE(succeeds("preprocess --input text.txt --tokenizer bytes --output-prefix bad"));
  std::string bytes = read_bytes(folder / "bad_text_document.bin");
  bytes[bytes.size() - 21] = 0x7F;  // the high byte of an id
  folder.write("bad_text_document.bin", bytes);
  EXPECT_TRUE(is_refused("train tiny.yaml model.data.validation_data_prefix=bad_text_document",
                         {"bad_text_document"}));
  EXPECT_FALSE(path_exists(folder / "runs/tiny"));
}

TEST_F(Surprises, ACorpusThatIsCutShortInMidRunIsNamedAndTheRunSavesFirst) {
  ASSERT_TRUE(succeeds("preprocess --input text.txt --tokenizer bytes --output-prefix cut"));
  const Outcome outcome =
      during("model.data.data_prefix=cut_text_document trainer.devices=2 trainer.val_check_interval=100000",
             "truncate -s 0 cut_text_document.bin");
  EXPECT_TRUE(says_once(outcome, 2, {"cut_text_document.bin"}));
  const auto steps = static_cast<int64_t>(metric("tiny", "loss").size());
  EXPECT_TRUE(path_exists(folder / fmt::format("runs/tiny/checkpoints/step-{:08}", steps)));
}

TEST_F(Surprises, ASuspensionLongerThanTheTimeoutIsNoFailureAndAHangUpSaves) {
  const Outcome outcome = during(std::string("trainer.timeout_s=3") + kEightRanks,
                                 "kill -STOP $run; sleep 4; kill -CONT $run; sleep 0.3; kill -HUP $run");
  EXPECT_EQ(outcome.status, 143) << outcome.err;
  EXPECT_TRUE(mentions(outcome.out, {"stopped after step"}));
}

TEST_F(Surprises, ALoneBraidInTheShellOfASlurmTaskIsOneProcess) {
  for (const std::string shell : {"", " PMIX_RANK=0 SLURM_PTY_PORT=1"})
    EXPECT_EQ(braid("train tiny.yaml", "SLURM_STEP_NUM_TASKS=4 SLURM_TASK_PID=1" + shell).status, 0);
}

TEST_F(Surprises, TheNextLaunchClearsWhatInterruptedTokenizingLeft) {
  for (const std::string command :
       {"train tiny.yaml model.data.index_mapping_dir=out",
        "preprocess --input text.txt --tokenizer bytes --output-prefix out/text"}) {
    std::filesystem::remove_all(folder / "out");
    for (int nth = 1; !path_exists(folder / "out") || files_in("out") == 0; ++nth)
      ASSERT_EQ(braid(command, file_fault(nth, SIGKILL)).status, 128 + SIGKILL);
    // An empty file that is under a second old may belong to a writer that has yet to lock it.
    for (const std::filesystem::path& file : std::filesystem::directory_iterator(folder / "out"))
      std::filesystem::last_write_time(file,
                                       std::filesystem::last_write_time(file) - std::chrono::seconds(2));
    ASSERT_TRUE(succeeds(command));
    for (const std::filesystem::path& file : std::filesystem::directory_iterator(folder / "out"))
      EXPECT_EQ(file.filename().string().find(".partial"), std::string::npos) << file;
  }
}

}  // namespace
}  // namespace braid::test
