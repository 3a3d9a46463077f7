// This process's connection to the other processes of an MPI job. The link moves bytes, and finds out which
// ranks have stopped answering.
#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "megatron_core/support/pinned.h"
#include "megatron_core/support/range.h"

namespace braid::mpi {

// Bytes on their way to or from one other rank. Wires with the same peer and tag are matched in order.
struct Wire {
  enum class Kind { Send, UnbufferedSend, Receive };

  Kind kind;
  int peer;
  std::byte* data;
  int64_t bytes;
};

// A transfer, as rounds of wires. A round starts when the one before it has ended.
struct Work {
  int tag = 0;          // Link::kFirstFreeTag or higher
  bool queues = false;  // later work with the same tag waits until this work has ended
  std::function<std::optional<std::vector<Wire>>()> next_round;
  std::function<std::string()> describe;
};

Work one_round(int tag, std::vector<Wire> wires);

// MPI moves nothing unless it is called, so a thread calls it while the rank computes.
class Link : Pinned {
 public:
  static constexpr int kFirstFreeTag = 1;
  enum class Patience { Deadline, WhileAllAnswer };
  struct Running;

  // Starts MPI. A process has one Link in its life.
  Link();
  ~Link();

  int rank() const { return rank_; }
  int size() const;
  int rank_on_host() const;
  // How many ranks of this host may run on the same set of cores as this rank, counting this rank.
  int ranks_on_same_cores() const;
  void set_timeout(double seconds) { timeout_s_ = seconds; }
  // For a wait that the link does not see, as for another GPU. Any thread may call these two.
  void set_waiting_elsewhere(bool waits) { waits_elsewhere_ = waits; }
  // Asks all ranks, and names those that do not answer, or else those that wait for nobody.
  std::string blame();

  std::shared_ptr<Running> start(Work work);
  void wait(Running& running, Patience patience);
  // Returns once MPI will not touch the work's memory again. Abandoning unfinished work calls `give_up`.
  void abandon(const Running& running) noexcept;

  // Stops all traffic for good. If several ranks call `give_up`, it returns in the rank that is to report the
  // failure; the other ranks wait for the end of the job.
  void give_up();
  void finish();
  [[noreturn]] static void abort(int status);

 private:
  enum class Word { Ping, Failing, Working, Waiting, AlsoFailing };
  struct Place;

  void progress();
  void answer_calls();
  void roll_call(Word word, std::unique_lock<std::mutex>& lock);
  // The names of the ranks that gave this answer in the last roll call.
  std::vector<std::string> answering(std::optional<Word> answer) const;
  std::string blame_by_answers() const;
  [[noreturn]] void time_out(const Running& running) const;
  void serve(const std::stop_token& stop);

  int rank_ = 0;
  std::vector<Place> places_;
  double timeout_s_ = 600;
  std::atomic<bool> waits_elsewhere_ = false;

  std::mutex mutex_;  // guards the calls into MPI, and every member below
  std::list<std::shared_ptr<Running>> open_;
  std::vector<std::optional<Word>> answers_;
  bool waits_ = false;  // inside `wait`, or has failed there
  bool failing_ = false;
  bool yields_ = false;  // another rank will report the failure
  bool stopped_ = false;
  std::jthread server_;
};

}  // namespace braid::mpi
