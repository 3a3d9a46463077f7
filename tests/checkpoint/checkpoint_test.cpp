// Stopping, killing and resuming `braid train`.
#include "training/checkpoint/checkpoint.h"

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <set>

#include "tests/support/program.h"

namespace braid::test {
namespace {

namespace fs = std::filesystem;
using Numbers = std::vector<double>;
using Names = std::set<std::string>;

constexpr int kStopped = 143;
constexpr const char* kSaving = " exp_manager.checkpoint_callback_params.";
constexpr const char* kTwelveRanks =
    " trainer.devices=12 model.tensor_model_parallel_size=2 model.pipeline_model_parallel_size=3"
    " model.sequence_parallel=true model.optim.distributed=true";

class Checkpoints : public ProgramTest {
 protected:
  // An epoch is 20 samples, so the fourth step crosses its end. The warm-up lasts three.
  Checkpoints() {
    std::string text;
    for (int line = 0; line < 10; ++line) text += std::to_string(line) + " green bottles hanging\n";
    folder.write("text.txt", text);
    folder.write("run.yaml", R"(trainer: {precision: 32, max_steps: 6, val_check_interval: 2}
model:
  num_layers: 3
  hidden_size: 16
  num_attention_heads: 4
  ffn_hidden_size: 21
  activation: swiglu
  encoder_seq_length: 9
  global_batch_size: 6
  hidden_dropout: 0.1
  attention_dropout: 0.1
  data: {data_prefix: text.txt, splits_string: "77,23"}
  optim: {lr: 2e-2, sched: {name: CosineAnnealing, warmup_steps: 3}}
)");
  }

  // Each launch makes one step.
  void advance(const std::string& arguments, int steps) const {
    for (int step = 0; step < steps; ++step) {
      const Outcome outcome = braid("train run.yaml trainer.max_time=0 " + arguments);
      ASSERT_EQ(outcome.status, kStopped) << outcome.err;
    }
  }

  Names listing(const std::string& path = "runs/run/checkpoints") const {
    Names names;
    for (const fs::path& entry : fs::directory_iterator(folder / path)) names.insert(entry.filename());
    return names;
  }
  // The checksum of its final weights.
  std::string result(const std::string& run) const {
    return read_bytes(folder / ("runs/" + run + "/final/checksums.txt"));
  }
  void flip_a_bit(const std::string& path, size_t from_end) const {
    std::string bytes = read_bytes(folder / path);
    bytes[bytes.size() - from_end] ^= 1;
    folder.write(path, bytes);
  }

  void expect_same_run(const std::string& a, const std::string& b) const {
    EXPECT_EQ(result(a), result(b));
    for (const char* field : {"step", "loss", "grad_norm", "lr", "tokens", "val_loss"})
      EXPECT_EQ(metric(a, field), metric(b, field)) << field;
  }

  void expect_same_bits_when_stopped_at_every_step(const std::string& settings) const {
    SCOPED_TRACE(settings);
    for (const char* run : {"runs/run", "runs/whole"}) fs::remove_all(folder / run);
    ASSERT_TRUE(succeeds("train run.yaml name=whole" + settings));
    advance(settings, 5);
    ASSERT_TRUE(succeeds("train run.yaml" + settings));
    expect_same_run("run", "whole");
  }

  // The struck launch resumes from step 1, saves step 2, removes step 1, saves step 3 and writes final/.
  void expect_recovery_from_every_fault(int signal, bool in_background) const {
    const std::string settings = fmt::format(
        " trainer.max_steps=3 trainer.devices=2 'model={{num_layers: 1, bias: false, optim: {{name: sgd}}}}'"
        "{0}save_top_k=0{0}keep_last=1{0}async_save={1}",
        kSaving, in_background);
    ASSERT_TRUE(succeeds("train run.yaml name=whole" + settings));
    advance("name=start" + settings, 1);
    int nth = 1;
    for (; !HasFailure(); ++nth) {
      SCOPED_TRACE(nth);
      fs::remove_all(folder / "runs/run");
      fs::copy(folder / "runs/start", folder / "runs/run", fs::copy_options::recursive);
      const Outcome struck = braid("train run.yaml" + settings, file_fault(nth, signal));
      if (!struck.err.starts_with("fault")) break;
      if (signal != 0 || struck.status != 0) {  // a file that cannot be removed ends no run
        EXPECT_EQ(struck.status, signal == 0 ? 1 : 128 + signal) << struck.err;
        EXPECT_TRUE(signal != 0 || mentions(struck.err, {"No space left", "runs/run"})) << struck.err;
      }
      for (const std::string& name : listing()) {
        if (name.find("partial") == std::string::npos)
          checkpoint::Checkpoint(folder / ("runs/run/checkpoints/" + name));
      }
      const Outcome restart = braid("train run.yaml" + settings);
      EXPECT_EQ(restart.status, 0) << restart.err;
      EXPECT_TRUE(mentions(restart.out, {"resuming from"}) || mentions(restart.out, {"finished already"}));
      EXPECT_TRUE(listing().contains("step-00000003"));
      EXPECT_EQ(listing("runs/run"), listing("runs/whole"));
      expect_same_run("run", "whole");
    }
    EXPECT_GT(nth, 100);
  }
};

TEST_F(Checkpoints, ResumeGivesTheUninterruptedRunsBits) {
  expect_same_bits_when_stopped_at_every_step(" model.optim.name=sgd model.optim.momentum=0.9");
  expect_same_bits_when_stopped_at_every_step(kTwelveRanks);
  expect_same_bits_when_stopped_at_every_step(
      kTwelveRanks + fmt::format(" trainer.precision=bf16{}async_save=true", kSaving));
}

TEST_F(Checkpoints, ResumeInAnotherLayoutFollowsTheUninterruptedRun) {
  ASSERT_TRUE(succeeds("train run.yaml name=whole"));
  advance(kTwelveRanks, 2);
  advance("trainer.devices=12 model.tensor_model_parallel_size=4 model.fsdp=true", 2);
  ASSERT_TRUE(succeeds("train run.yaml trainer.devices=3 model.optim.name=distributed_fused_adam"));
  for (const char* field : {"loss", "val_loss"})
    expect_metric_near("run", field, metric("whole", field), 1e-4);
  EXPECT_TRUE(mentions(braid(std::string("train run.yaml") + kTwelveRanks).out, {"finished already"}));
}

TEST_F(Checkpoints, ResumeWithOrWithoutO2KeepsTheMasters) {
  ASSERT_TRUE(succeeds("train run.yaml name=whole trainer.precision=bf16"));
  advance("trainer.precision=bf16", 2);
  advance("trainer.precision=bf16 model.megatron_amp_O2=false", 2);
  ASSERT_TRUE(succeeds("train run.yaml trainer.precision=bf16"));
  expect_same_run("run", "whole");
}

TEST_F(Checkpoints, OfAnAdapterHoldOnlyItAndKnowTheirBase) {
  ASSERT_TRUE(succeeds("train run.yaml name=base"));
  ASSERT_TRUE(succeeds("train run.yaml name=other trainer.max_steps=5"));
  const std::string lora =
      " model.restore_from_path=runs/base/final 'model.peft={peft_scheme: lora, lora_tuning: {adapter_dim: "
      "3, "
      "adapter_dropout: 0.1, layer_selection: [2]}}'";
  expect_same_bits_when_stopped_at_every_step(lora + kTwelveRanks);
  const std::string last = "runs/run/checkpoints/step-00000006";
  EXPECT_EQ(checkpoint::Checkpoint(folder / last).manifest().tensors.size(), 14);
  ASSERT_TRUE(succeeds("export " + last + " --out runs/copy/final"));
  EXPECT_EQ(result("copy"), result("run"));

  const std::string longer = "train run.yaml trainer.max_steps=7" + lora;
  EXPECT_TRUE(is_refused(longer + " model.peft.lora_tuning.alpha=9", {"alpha was null, and is now 9"}));
  EXPECT_TRUE(
      is_refused(longer + " model.restore_from_path=runs/other/final", {"another base model", "runs/other"}));
  fs::rename(folder / "runs/base", folder / "runs/moved");
  fs::rename(folder / "runs/other", folder / "runs/base");
  EXPECT_TRUE(is_refused(longer, {"the weights in the base's files have changed"}));
  EXPECT_TRUE(succeeds(longer + " model.restore_from_path=runs/moved/final"));
}

TEST_F(Checkpoints, ResumeRefusesAnotherModelOrOtherDataAndChangesNothing) {
  advance("", 2);
  const std::string config = read_bytes(folder / "runs/run/config.yaml");
  const auto refused = [&](const std::string& overrides, const std::vector<std::string>& parts) {
    return is_refused("train run.yaml " + overrides, parts);
  };
  EXPECT_TRUE(
      refused("model.num_attention_heads=2", {"step-00000002", "num_attention_heads was 4, and is now 2"}));
  EXPECT_TRUE(refused("model.seed=1", {"another seed", "model.seed was 1234, and is now 1"}));
  EXPECT_TRUE(refused("model.data.splits_string=77,13,10", {"other validation data", "splits_string"}));
  EXPECT_TRUE(refused("model.optim.name=sgd", {"another optimizer", "adamw"}));
  EXPECT_TRUE(refused("trainer.max_steps=1", {"past trainer.max_steps"}));
  EXPECT_TRUE(refused("trainer.max_tokens=54", {"past trainer.max_steps, max_epochs or max_tokens"}));
  EXPECT_TRUE(refused("trainer.limit_val_batches=0 exp_manager.create_early_stopping_callback=true",
                      {"cannot be compared"}));
  EXPECT_TRUE(refused("name=new exp_manager.resume_ignore_no_checkpoint=false", {"no whole checkpoint"}));
  EXPECT_TRUE(refused("exp_manager.resume_if_exists=false", {"has checkpoints"}));
  EXPECT_TRUE(refused("trainer.max_time=1:30", {"DD:HH:MM:SS"}));
  fs::copy(folder / "text.txt", folder / "moved.txt");
  flip_a_bit("text.txt", 200);
  EXPECT_TRUE(refused("", {"other training data", "contents of the data's files"}));
  EXPECT_EQ(read_bytes(folder / "runs/run/config.yaml"), config);
  EXPECT_TRUE(mentions(braid("train run.yaml model.data.data_prefix=moved.txt model.optim.lr=0.01").out,
                       {"change after step 2", "lr was 0.02, and is now 0.01", "finished in"}));
}

TEST_F(Checkpoints, AFinishedRunIsKnownByItsContentsAndItsLastStep) {
  advance("", 1);
  ASSERT_TRUE(succeeds("train run.yaml exp_manager.create_checkpoint_callback=false"));
  EXPECT_TRUE(is_refused("train run.yaml model.optim.lr=0.5", {"finished run", "lr was 0.02"}));
  fs::copy(folder / "text.txt", folder / "moved.txt");
  flip_a_bit("text.txt", 200);
  EXPECT_TRUE(is_refused("train run.yaml", {"finished run", "contents of the data's files"}));
  const std::string moved = "train run.yaml model.data.data_prefix=moved.txt";
  EXPECT_TRUE(mentions(braid(moved).out, {"finished already"}));
  EXPECT_TRUE(mentions(braid(moved + " trainer.max_steps=7").out, {"kept as runs/run/final-step-00000006"}));
}

TEST_F(Checkpoints, OneThatIsBeingWrittenIsKeptWhenTheNextStepDiverges) {
  EXPECT_EQ(braid(fmt::format("train run.yaml model.optim.lr=1e30{0}every_n_train_steps=1{0}async_save=true",
                              kSaving))
                .status,
            1);
  EXPECT_EQ(listing(), Names{"step-00000001"});
}

TEST_F(Checkpoints, OneThatCannotBeReadJustNowIsNotTakenForDamaged) {
  advance("", 1);
  const std::string part = folder / "runs/run/checkpoints/step-00000001/part-00000.safetensors";
  fs::rename(part, folder / "away");
  fs::create_symlink(part, part);
  EXPECT_TRUE(is_refused("train run.yaml", {"cannot read", "part-00000.safetensors"}));
  fs::rename(folder / "away", part);
  EXPECT_TRUE(mentions(braid("train run.yaml").out, {"resuming from"}));
}

TEST_F(Checkpoints, ALongerRunGoesOnFromTheLastSampleAndKeepsTheEarlierResult) {
  const std::string constant = "train run.yaml model.optim.sched.name=constant ";
  ASSERT_TRUE(succeeds(constant + "name=whole"));
  ASSERT_TRUE(succeeds(constant + "trainer.max_steps=4"));
  ASSERT_TRUE(succeeds(constant));
  expect_same_run("run", "whole");
  EXPECT_TRUE(path_exists(folder / "runs/run/final-step-00000004/model.safetensors"));

  // The short batch at an epoch's end leaves a data rank, middle stage and all, with nothing to do.
  const std::string epochs =
      constant + "name=epochs" + kTwelveRanks + " trainer.max_steps=-1 trainer.max_epochs=";
  ASSERT_TRUE(succeeds(epochs + "0.95"));
  ASSERT_TRUE(succeeds(epochs + "1.5"));
  EXPECT_EQ(metric("epochs", "tokens"), (Numbers{54, 54, 54, 9, 54, 45}));
}

TEST_F(Checkpoints, TheLatestAndTheBestAreKeptAndARunStopsWhenItNoLongerGains) {
  // Trained on other letters, the model gets worse on these from some step on.
  folder.write("text.txt", std::string(185, 'a') + "aaaaaaaaaaaaaaaaaaaaaaaaaabcdefghijklmnopqrstuvwxyz0123");
  const std::string run = fmt::format(
      "train run.yaml trainer.max_steps=100 "
      "trainer.val_check_interval=1{0}every_n_train_steps=50{0}save_top_k=1{0}keep_last=1"
      "{0}save_best_model=true exp_manager.create_early_stopping_callback=true "
      "exp_manager.early_stopping_callback_params.patience=3",
      kSaving);
  ASSERT_TRUE(mentions(braid(run + " name=whole").out, {"stopping early", "not fallen in 3 validations"}));
  while (braid(run + " trainer.max_time=0").status == kStopped) continue;
  expect_same_run("run", "whole");

  const Numbers losses = metric("whole", "val_loss");
  const auto best = std::ranges::min_element(losses) - losses.begin() + 1;
  EXPECT_GT(best, 1);
  EXPECT_EQ(std::ssize(losses), best + 3);
  EXPECT_EQ(listing("runs/whole/checkpoints"),
            (Names{fmt::format("step-{:08}", best), fmt::format("step-{:08}", best + 3)}));
  EXPECT_TRUE(
      mentions(braid("eval runs/whole/config.yaml").out, {fmt::format("\"val_loss\":{}", losses[best - 1])}));
  EXPECT_TRUE(mentions(braid(run).out, {"finished already"}));

  ASSERT_TRUE(succeeds("train run.yaml name=blind trainer.limit_val_batches=0"));
  EXPECT_EQ(listing("runs/blind/checkpoints"), (Names{"step-00000004", "step-00000006"}));
}

TEST_F(Checkpoints, ADamagedOneIsNamedAndSetAsideAndTheOneBeforeIsUsed) {
  ASSERT_TRUE(succeeds("train run.yaml name=whole"));
  advance(kSaving + std::string("save_top_k=-1"), 5);
  const std::string path = "runs/run/checkpoints/step-0000000";
  flip_a_bit(path + "5/part-00000.safetensors", 3);
  flip_a_bit(path + "4/manifest.json", 9);
  fs::remove(folder / (path + "3/checksums.txt"));
  EXPECT_TRUE(
      mentions(braid("eval run.yaml").out, {"5 is damaged, and is passed over", "checkpoint, " + path + "2",
                                            fmt::format("\"val_loss\":{}", metric("whole", "val_loss")[0])}));
  EXPECT_TRUE(mentions(braid("train run.yaml").out,
                       {path + "5/part-00000.safetensors differs", "set aside as " + path + "4.damaged",
                        "resuming from " + path + "2"}));
  expect_same_run("run", "whole");
  EXPECT_TRUE(listing().contains("step-00000003.damaged"));

  flip_a_bit("runs/run/final/model.safetensors", 3);
  EXPECT_TRUE(is_refused("generate runs/run --prompt a", {"final/model.safetensors is damaged"}));
  EXPECT_TRUE(is_refused("train run.yaml", {"is damaged", "writes it again"}));
}

TEST_F(Checkpoints, OneIsExportedAndGeneratedFromAsItsRunsResultIs) {
  ASSERT_TRUE(succeeds(std::string("train run.yaml") + kTwelveRanks));
  ASSERT_TRUE(succeeds("export runs/run/checkpoints/step-00000006 --out runs/copy/final"));
  EXPECT_EQ(result("copy"), result("run"));
  fs::remove_all(folder / "runs/run/final");
  fs::remove(folder / "text.txt");
  ASSERT_TRUE(succeeds("generate runs/run --prompt 1"));
  EXPECT_EQ(braid("generate runs/run --prompt 1").out, braid("generate runs/copy/final --prompt 1").out);
}

TEST_F(Checkpoints, OfAModelWithoutBiasesIsExportedWithTheZerosThatGpt2Needs) {
  ASSERT_TRUE(succeeds("train run.yaml model.bias=false trainer.max_steps=2"));
  const std::string checkpoint = "runs/run/checkpoints/step-00000002";
  ASSERT_TRUE(succeeds("export " + checkpoint + " --out exported"));
  EXPECT_TRUE(read_bytes(folder / "exported/model.safetensors") ==
              read_bytes(folder / "runs/run/final/model.safetensors"));
  EXPECT_TRUE(succeeds("generate --prompt 1 --max-new-tokens 2 " + checkpoint));
}

TEST_F(Checkpoints, ResumeTellsUpdateRulesApartByMoreThanTheirNames) {
  ASSERT_EQ(braid("train run.yaml trainer.max_time=0").status, 143);
  EXPECT_TRUE(is_refused("train run.yaml model.optim.name=sgd",
                         {"another optimizer", "model.optim.name was adamw, and is now sgd"}));
  const Outcome renamed = braid("train run.yaml model.optim.name=distributed_fused_adam");
  EXPECT_EQ(renamed.status, 0);
  EXPECT_FALSE(mentions(renamed.out, {"model.optim.name"}));
}

TEST_F(Checkpoints, ASignalSavesAtTheEndOfItsStep) {
  ASSERT_TRUE(succeeds("train run.yaml name=whole"));
  for (const int signal : {SIGTERM, SIGINT}) {
    const Outcome outcome = braid("train run.yaml", file_fault(1, signal));
    EXPECT_EQ(outcome.status, kStopped);
    EXPECT_TRUE(mentions(outcome.out, {signal == SIGTERM ? "stopped after step 1" : "stopped after step 2"}));
  }
  ASSERT_TRUE(succeeds("train run.yaml"));
  expect_same_run("run", "whole");
}

TEST_F(Checkpoints, SurviveAKillAtEveryFileOperation) { expect_recovery_from_every_fault(SIGKILL, false); }
TEST_F(Checkpoints, SurviveAKillAtEveryFileOperationInTheBackground) {
  expect_recovery_from_every_fault(SIGKILL, true);
}
TEST_F(Checkpoints, SurviveAFullDiskAtEveryFileOperation) { expect_recovery_from_every_fault(0, false); }
TEST_F(Checkpoints, SurviveAFullDiskAtEveryFileOperationInTheBackground) {
  expect_recovery_from_every_fault(0, true);
}

// Each folder has a run that was stopped, and the losses with which the braid of its day went on.
TEST_F(Checkpoints, OfEveryFormatVersionResume) {
  for (int version = 1; version <= checkpoint::kFormatVersion; ++version) {
    fs::remove_all(folder / "runs");
    fs::copy(source_path(fmt::format("tests/released/checkpoints/version-{}", version)), folder.path(),
             fs::copy_options::recursive | fs::copy_options::overwrite_existing);
    ASSERT_TRUE(mentions(braid("train old.yaml").out,
                         {"resuming from stopped/checkpoints/step-00000002", "finished in"}));
    make_folders(folder / "runs");
    fs::rename(folder / "stopped", folder / "runs/old");
    expect_metric_near("old", "loss", load_json(folder / "losses.json"), 1e-5);
  }
}

TEST_F(Checkpoints, OneOfALaterFormatIsRefusedAndLeftWhereItIs) {
  advance("", 1);
  const std::string path = folder / "runs/run/checkpoints/step-00000001";
  save_json(path + "/manifest.json", {{"format_version", checkpoint::kFormatVersion + 1}});
  EXPECT_TRUE(is_refused("train run.yaml", {"format version", "use a newer one"}));
  EXPECT_EQ(listing(), Names{"step-00000001"});
}

}  // namespace
}  // namespace braid::test
