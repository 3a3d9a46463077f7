// The connection behind a Job: one process's side of a tree, with the leader at its root.
#pragma once

#include "parallel/comm/communicator.h"

namespace braid {

struct JobPlace {
  int rank = 0;
  int size = 1;
  int rank_on_host = 0;
  int processes_on_same_cores = 1;  // counting this process
};

class JobLink : Pinned {
 public:
  virtual ~JobLink() = default;

  virtual JobPlace place() const = 0;
  virtual void set_timeout(double seconds) = 0;
  // For waits outside the job's own transport, as on a GPU: says whether this process waits for another, and
  // names the processes that hold the others up. Any thread may call these two.
  virtual void set_waiting(bool waits) = 0;
  virtual std::string blame() = 0;
  // The transport for host memory; null if this kind of job has none.
  virtual std::unique_ptr<Transport> transport() = 0;

  // The children of process p are the `fan_out` processes from p x fan_out + 1 on.
  virtual int fan_out() const { return 8; }
  // Texts pass only between a process and its children. Both calls wait for as long as the peer is alive.
  virtual void send(std::string text, int peer) = 0;
  virtual std::string receive(int peer) = 0;

  virtual void finish() = 0;
  // Of the processes that call `fail`, one prints its line. Then all processes end.
  virtual void fail(const std::string& line, int status) = 0;
};

// Each function returns null unless this process was started with others: by an MPI launcher, or by braid.
std::shared_ptr<JobLink> join_mpi_job();
std::shared_ptr<JobLink> join_own_job();
// Starts copies of this program, with the same arguments, until the job has `processes` processes. This
// process is the leader.
std::shared_ptr<JobLink> start_own_job(int processes);

}  // namespace braid
