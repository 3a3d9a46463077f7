#include <unistd.h>

#include <cstdio>

#include "megatron_core/support/error.h"
#include "megatron_core/support/text.h"
#include "parallel/comm/mpi/mpi_transport.h"
#include "parallel/gpu/gpu_module.h"
#include "parallel/job/job_link.h"

namespace braid {
namespace {

using mpi::Link;
using mpi::Wire;

constexpr int kJobTag = Link::kFirstFreeTag;

// Whether this process only inherited the variables of a Slurm step: from the shell of `srun --pty`, or from
// a task that was not started for MPI.
bool is_inside_a_task() {
  const auto task = environment_variable("SLURM_TASK_PID");
  const bool is_for_mpi = environment_variable("PMIX_RANK") || environment_variable("PMI_SIZE");
  return task && parse_integer(*task) != getpid() && (!is_for_mpi || environment_variable("SLURM_PTY_PORT"));
}

// A batch script has Slurm's variables for the job, but only srun's tasks have the variables for a step.
int64_t launched_processes() {
  if (!environment_variable("OMPI_COMM_WORLD_SIZE") && is_inside_a_task()) return 1;
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const auto value = environment_variable(name)) return parse_integer(*value).value_or(1);
  }
  return 1;
}

class MpiJob final : public JobLink {
 public:
  JobPlace place() const override {
    return {link_.rank(), link_.size(), link_.rank_on_host(), link_.ranks_on_same_cores()};
  }
  void set_timeout(double seconds) override { link_.set_timeout(seconds); }
  void set_waiting(bool waits) override { link_.set_waiting_elsewhere(waits); }
  std::string blame() override { return link_.blame(); }
  std::unique_ptr<Transport> transport() override { return mpi::make_transport(link_, kJobTag + 1); }

  void send(std::string text, int peer) override { move_text(Wire::Kind::Send, text, peer); }
  std::string receive(int peer) override {
    std::string text;
    move_text(Wire::Kind::Receive, text, peer);
    return text;
  }

  void finish() override { link_.finish(); }
  void fail(const std::string& line, int status) override {
    link_.give_up();
    std::fputs(line.c_str(), stderr);
    Link::abort(status);
  }

 private:
  void move_text(Wire::Kind kind, std::string& text, int peer) {
    int64_t length = std::ssize(text);
    move({kind, peer, reinterpret_cast<std::byte*>(&length), sizeof length});
    text.resize(length);
    move({kind, peer, reinterpret_cast<std::byte*>(text.data()), length});
  }

  void move(const Wire& wire) {
    mpi::Work work = mpi::one_round(kJobTag, {wire});
    work.describe = [] { return "the job's next stage"; };
    const auto running = link_.start(std::move(work));
    try {
      link_.wait(*running, Link::Patience::WhileAllAnswer);
    } catch (const std::exception&) {
      link_.abandon(*running);
      throw;
    }
  }

  Link link_;
};

}  // namespace

std::shared_ptr<JobLink> join_mpi_job() {
  const int64_t launched = launched_processes();
  if (launched <= 1) return nullptr;
  set_environment_for_gpu_traffic();
  auto job = std::make_shared<MpiJob>();
  if (const int found = job->place().size; found != launched) {
    refuse(
        "{} processes were launched, and MPI finds {}; start them with Open MPI's mpirun, or srun --mpi=pmix",
        launched, found);
  }
  return job;
}

}  // namespace braid
