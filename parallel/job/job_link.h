// What a Job is made of: one process's side of a star, with the leader at its centre.
#pragma once

#include <string_view>

#include "parallel/comm/communicator.h"

namespace braid {

struct JobPlace {
  int rank = 0;
  int size = 1;
  int rank_on_host = 0;
  int processes_on_same_cores = 1;  // with this one
};

class JobLink : Pinned {
 public:
  virtual ~JobLink() = default;

  virtual JobPlace place() const = 0;
  virtual void set_timeout(double seconds) = 0;
  // For host memory; null if there is none.
  virtual std::unique_ptr<Transport> transport() = 0;

  // Between the leader and another. Each waits for as long as the other process is alive.
  virtual void send(std::string text, int peer) = 0;
  virtual std::string receive(int peer) = 0;

  virtual void finish() = 0;
  // Of the processes that call it, one prints its line. Then all end.
  virtual void fail(const std::string& line, int status) = 0;
};

// Each is null unless this process was started that way, with others.
std::shared_ptr<JobLink> join_mpi_job();
std::shared_ptr<JobLink> join_own_job();
// Starts this program again, with the same arguments, to make that many processes with this one as the
// leader.
std::shared_ptr<JobLink> start_own_job(int processes);

}  // namespace braid
