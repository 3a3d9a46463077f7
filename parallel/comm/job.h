// The processes that mpirun or srun has started together, one for each rank; or this process alone.
#pragma once

#include <functional>
#include <string_view>

#include "parallel/comm/communicator.h"

namespace braid {

namespace mpi {
class Link;
}

// A handle. All processes make the same calls. Those here wait for as long as every process stays alive,
// since they are for work that has no step's length, such as tokenizing a corpus.
class Job {
 public:
  Job() = default;
  // If a launcher has started more than one process, joins them. At most once in a process.
  static Job join_launched();

  bool is_alone() const { return link_ == nullptr; }
  int rank() const;
  int size() const;
  bool leads() const { return rank() == 0; }
  // Processes on this host that may use the same cores as this one, and with it.
  int processes_on_same_cores() const;

  // The longest wait of a transfer, and the time after which the waits below ask who is alive.
  void set_timeout(double seconds) const;
  // Not for a process that is alone.
  std::unique_ptr<Transport> transport() const;

  // The leader alone runs `work`, and all get its result.
  std::string lead(const std::function<std::string()>& work) const;
  void barrier() const;

  // A process ends with one of these two. However many fail, one prints its message.
  void finish() const;
  void fail(std::string_view message, int status) const;

 private:
  std::shared_ptr<mpi::Link> link_;
};

}  // namespace braid
