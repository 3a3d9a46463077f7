// The commands under mpirun, on this machine.
#include <fmt/core.h>

#include <csignal>

#include "tests/support/program.h"

namespace braid::test {
namespace {

class Mpi : public ProgramTest {
 protected:
  Mpi() {
    std::string text;
    for (int line = 0; line < 60; ++line) text += std::to_string(line) + " men went to mow\n";
    for (const std::string place : {"", "elsewhere/"}) {
      folder.write(place + "text.txt", text);
      folder.write(place + "run.yaml",
                   R"(trainer: {precision: bf16, max_steps: 10, val_check_interval: 2, threads: 1}
model:
  num_layers: 4
  hidden_size: 16
  num_attention_heads: 4
  encoder_seq_length: 9
  global_batch_size: 12
  micro_batch_size: 1
  hidden_dropout: 0.1
  data: {data_prefix: text.txt, splits_string: "80,20"}
  optim: {lr: 1e-2}
)");
    }
  }

  Outcome on(int ranks, const std::string& arguments) const {
    return braid(arguments, fmt::format("{} -np {}", mpirun(folder, true), ranks));
  }
  // Three ranks, of which the last is started with these words before its command and after it.
  Outcome with_odd_rank(const std::string& arguments, const std::string& before,
                        const std::string& after = "") const {
    return braid(arguments + " " + after, fmt::format("{} -np 2 '{}' {} : -np 1 {}", mpirun(folder, true),
                                                      program_path(), arguments, before));
  }

  void expect_same_bits(const std::string& a, const std::string& b) const {
    for (const char* field : {"step", "loss", "grad_norm", "val_loss"})
      EXPECT_EQ(metric(a, field), metric(b, field));
    EXPECT_EQ(read_bytes(folder / ("runs/" + a + "/final/checksums.txt")),
              read_bytes(folder / ("runs/" + b + "/final/checksums.txt")));
  }
};

TEST_F(Mpi, GivesTheBitsOfTheThreadTransport) {
  const std::array layouts{
      std::pair{8,
                "model.tensor_model_parallel_size=2 model.pipeline_model_parallel_size=2 "
                "model.sequence_parallel=true model.optim.distributed=true"},
      std::pair{6,
                "model.pipeline_model_parallel_size=2 model.fsdp=true model.pipeline_schedule=zero_bubble "
                "model.virtual_pipeline_model_parallel_size=2"},
      std::pair{3,
                "model.share_embeddings_and_output_weights=false model.sparse_gradients=true "
                "exp_manager.checkpoint_callback_params.async_save=true"}};
  for (const auto& [ranks, layout] : layouts) {
    const Outcome outcome =
        on(ranks, fmt::format("train run.yaml name=mpi{} trainer.trace_steps=[2] {}", ranks, layout));
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_TRUE(mentions(outcome.out, {"over MPI", "finished in"}));
    EXPECT_EQ(outcome.out.find("layout  "), outcome.out.rfind("layout  "));
    EXPECT_TRUE(mentions(read_bytes(folder / fmt::format("runs/mpi{}/traces/step-00000002.json", ranks)),
                         {fmt::format("rank {},", ranks - 1)}));
    ASSERT_TRUE(
        succeeds(fmt::format("train run.yaml name=threads{0} trainer.devices={0} {1}", ranks, layout)));
    expect_same_bits(fmt::format("mpi{}", ranks), fmt::format("threads{}", ranks));
  }
}

TEST_F(Mpi, VerifiesEvaluatesStopsAndGoesOnInAnyLayout) {
  EXPECT_TRUE(mentions(on(4, "verify run.yaml model.tensor_model_parallel_size=2 model.fsdp=true").out,
                       {"verified"}));
  EXPECT_EQ(on(2, "train run.yaml trainer.max_time=0").status, 143);
  EXPECT_EQ(braid("train run.yaml trainer.max_time=0").status, 143);
  EXPECT_TRUE(mentions(on(4, "train run.yaml trainer.num_nodes=2 model.fsdp=true").out,
                       {"resuming from", "step-00000002", "finished"}));
  EXPECT_TRUE(mentions(on(2, "train run.yaml").out, {"finished already"}));
  EXPECT_EQ(report_of(on(4, "eval run.yaml"))["val_loss"], metric("run", "val_loss").back());
}

TEST_F(Mpi, TheDoctorTestsTheCpuAndEachTransport) {
  const Outcome outcome = on(3, "doctor");
  EXPECT_EQ(outcome.status, 0) << outcome.out;
  EXPECT_TRUE(mentions(outcome.out, {"ok      the CPU's operations", "ok      transfers between threads",
                                     "GPU     none: ", "over MPI, between 3"}));
}

TEST_F(Mpi, APlanIsPrintedOnce) {
  const std::string alone = braid("plan run.yaml --json").out;
  ASSERT_TRUE(mentions(alone, {"peak_bytes"}));
  EXPECT_EQ(on(3, "plan run.yaml --json").out, alone);
}

TEST_F(Mpi, CatchesRanksThatDifferAtTheStart) {
  EXPECT_TRUE(says_once(on(3, "train run.yaml trainer.devices=2"), 2, {"3 processes", "2 x 1"}));
  EXPECT_TRUE(says_once(on(3, "train run.yaml --stpes"), 2, {"--stpes"}));
  EXPECT_TRUE(says_once(on(3, "train run.yaml model.hiden_size=2"), 2, {"hidden_size"}));
  EXPECT_TRUE(says_once(with_odd_rank("train run.yaml", "", "model.optim.lr=0.5"), 2,
                        {"rank 2", "model.optim.lr is 0.5 here"}));
  EXPECT_TRUE(
      says_once(with_odd_rank("train run.yaml", "-wdir elsewhere"), 2, {"rank 2", "shared file system"}));
  folder.write("elsewhere/text.txt", "1" + read_bytes(folder / "text.txt").substr(1));
  EXPECT_TRUE(
      says_once(with_odd_rank("train run.yaml", "-wdir elsewhere"), 2, {"rank 2", "training data differs"}));
}

// The last rank gets the signal while it writes its part of a later checkpoint.
TEST_F(Mpi, NamesADeadOrStoppedRankAndThenResumes) {
  ASSERT_TRUE(succeeds("train run.yaml name=whole trainer.devices=3 model.pipeline_model_parallel_size=3"));
  for (const int signal : {SIGKILL, SIGSTOP, SIGUSR1}) {
    const std::string name = std::to_string(signal);
    const std::string arguments = "train run.yaml model.pipeline_model_parallel_size=3 name=" + name;
    const Outcome outcome = with_odd_rank(arguments + (signal == SIGSTOP ? " trainer.timeout_s=4" : ""),
                                          "env " + file_fault(24, signal));
    if (signal == SIGKILL) {
      EXPECT_TRUE(says_once(outcome, 137, {"rank 2"}));
    } else if (signal == SIGSTOP) {
      EXPECT_TRUE(says_once(outcome, 1, {"rank 2 on ", "(dead, stopped or cut off)", "waited 4 s"}));
    } else {
      EXPECT_EQ(outcome.status, 143);
    }
    EXPECT_TRUE(mentions(on(3, arguments).out, {"resuming from"}));
    expect_same_bits(name, "whole");
  }
}

}  // namespace
}  // namespace braid::test
