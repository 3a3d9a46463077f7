#include "parallel/comm/job.h"

#include <cstdio>

#include "megatron_core/support/error.h"
#include "megatron_core/support/text.h"
#include "parallel/comm/mpi/mpi_transport.h"

namespace braid {
namespace {

using mpi::Link;
using mpi::Wire;

constexpr int kJobTag = Link::kFirstFreeTag;

// A batch script has Slurm's variables for the job, but only srun's tasks have those for a step.
int64_t launched_processes() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const auto value = environment_variable(name)) return parse_integer(*value).value_or(1);
  }
  return 1;
}

// Between the leader and each of the others.
void exchange(Link& link, bool from_leader, void* data, int64_t bytes) {
  const bool leads = link.rank() == 0;
  const Wire::Kind kind = leads == from_leader ? Wire::Kind::Send : Wire::Kind::Receive;
  std::vector<Wire> wires;
  for (int peer = leads ? 1 : 0; peer < (leads ? link.size() : 1); ++peer)
    wires.push_back({kind, peer, static_cast<std::byte*>(data), bytes});
  mpi::Work work = mpi::one_round(kJobTag, std::move(wires));
  work.describe = [] { return "the job's next stage"; };
  const auto running = link.start(std::move(work));
  try {
    link.wait(*running, Link::Patience::WhileAllAnswer);
  } catch (const std::exception&) {
    link.abandon(*running);
    throw;
  }
}

}  // namespace

Job Job::join_launched() {
  const int64_t launched = launched_processes();
  Job job;
  if (launched <= 1) return job;
  job.link_ = std::make_shared<Link>();
  if (job.size() != launched) {
    refuse(
        "{} processes were launched, and MPI finds {}; start them with Open MPI's mpirun, or srun --mpi=pmix",
        launched, job.size());
  }
  return job;
}

int Job::rank() const { return link_ ? link_->rank() : 0; }

int Job::size() const { return link_ ? link_->size() : 1; }

int Job::processes_on_same_cores() const { return link_ ? link_->ranks_on_same_cores() : 1; }

void Job::set_timeout(double seconds) const {
  if (link_) link_->set_timeout(seconds);
}

std::unique_ptr<Transport> Job::transport() const { return mpi::make_transport(*link_, kJobTag + 1); }

std::string Job::lead(const std::function<std::string()>& work) const {
  std::string text = leads() ? work() : "";
  if (is_alone()) return text;
  int64_t length = std::ssize(text);
  exchange(*link_, true, &length, sizeof length);
  text.resize(length);
  exchange(*link_, true, text.data(), length);
  return text;
}

void Job::barrier() const {
  if (is_alone()) return;
  char nothing = 0;
  exchange(*link_, false, &nothing, 0);
  exchange(*link_, true, &nothing, 0);
}

void Job::finish() const {
  barrier();
  if (link_) link_->finish();
}

void Job::fail(std::string_view message, int status) const {
  if (link_) link_->give_up();
  const std::string from = leads() ? "" : fmt::format("rank {}: ", rank());
  std::fputs(fmt::format("braid: {}{}\n", from, message).c_str(), stderr);
  if (link_) Link::abort(status);
}

}  // namespace braid
