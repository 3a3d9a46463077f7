// A job is the processes that work together, one for each rank, or this process alone. mpirun or srun starts
// the processes; for the GPUs of one machine, braid can start them itself.
#pragma once

#include <functional>

#include "megatron_core/io/crew.h"
#include "parallel/job/job_link.h"

namespace braid {

// A handle to the job. All processes make the same calls. A Job's calls wait for as long as every process
// stays alive, since they serve work that can take far longer than a step, such as tokenizing a corpus.
class Job {
 public:
  Job() = default;
  explicit Job(std::shared_ptr<JobLink> link)
      : link_(std::move(link)), place_(link_ ? link_->place() : JobPlace()) {}
  // Joins the other processes, if this process was launched as one of several. Call at most once
  // in a process.
  static Job join_launched();
  // Starts more processes of this program, with this process as the leader; see start_own_job.
  static Job start(int processes) { return Job(start_own_job(processes)); }

  bool is_alone() const { return link_ == nullptr; }
  const JobPlace& place() const { return place_; }
  int rank() const { return place_.rank; }
  int size() const { return place_.size; }
  bool leads() const { return rank() == 0; }

  // Sets the longest wait of a transfer. After the same time, a Job's own waits check which
  // processes are alive.
  void set_timeout(double seconds) const;
  // As in JobLink. A process that is alone blames nobody.
  void set_waiting(bool waits) const;
  std::string blame() const { return link_ ? link_->blame() : ""; }
  // The transport for host memory; null in a job that braid has started. A process that is alone
  // must not ask.
  std::unique_ptr<Transport> transport() const { return link_->transport(); }

  // The leader alone runs `work`, and every process gets the result.
  std::string lead(const std::function<std::string()>& work) const;
  bool decide(const std::function<bool()>& question) const {
    return !lead([&] { return question() ? "yes" : ""; }).empty();
  }
  // The leader gets every process's text, and the others nothing.
  std::vector<std::string> gather(const std::string& text) const;
  void barrier() const;
  // The job's processes, for work that they share.
  Crew crew() const;

  // A process ends with either `finish` or `fail`. However many processes fail, only one prints its message.
  void finish() const;
  void fail(std::string_view message, int status) const;

 private:
  int parent() const { return (rank() - 1) / link_->fan_out(); }
  Range children() const;

  std::shared_ptr<JobLink> link_;
  JobPlace place_;
};

}  // namespace braid
