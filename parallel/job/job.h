// The processes that work together, one for each rank; or this process alone. mpirun or srun starts them, or
// for a machine's GPUs braid itself.
#pragma once

#include <functional>

#include "parallel/job/job_link.h"

namespace braid {

// A handle. All processes make the same calls. Those here wait for as long as every process stays alive,
// since they are for work that has no step's length, such as tokenizing a corpus.
class Job {
 public:
  Job() = default;
  // If this process is one of several, joins them. At most once in a process.
  static Job join_launched();
  // See start_own_job.
  static Job start(int processes) { return Job(start_own_job(processes)); }

  bool is_alone() const { return link_ == nullptr; }
  const JobPlace& place() const { return place_; }
  int rank() const { return place_.rank; }
  int size() const { return place_.size; }
  bool leads() const { return rank() == 0; }

  // The longest wait of a transfer, and the time after which the waits below ask who is alive.
  void set_timeout(double seconds) const;
  // Not for a process that is alone. Null in a job that braid has started.
  std::unique_ptr<Transport> transport() const { return link_->transport(); }

  // The leader alone runs `work`, and all get its result.
  std::string lead(const std::function<std::string()>& work) const;
  bool decide(const std::function<bool()>& question) const {
    return !lead([&] { return question() ? "yes" : ""; }).empty();
  }
  // The leader gets every process's text, and the others nothing.
  std::vector<std::string> gather(const std::string& text) const;
  void barrier() const;

  // A process ends with one of these two. However many fail, one prints its message.
  void finish() const;
  void fail(std::string_view message, int status) const;

 private:
  explicit Job(std::shared_ptr<JobLink> link)
      : link_(std::move(link)), place_(link_ ? link_->place() : JobPlace()) {}

  std::shared_ptr<JobLink> link_;
  JobPlace place_;
};

}  // namespace braid
