// The meeting point of one group of rank threads. Internal to the thread transport.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <span>

#include "parallel/comm/communicator.h"

namespace braid::threads {

// One rank's side of an operation. A message has a sender with only `in`, and a receiver with only `out`.
struct Post {
  Exchange operation{};
  DType dtype{};
  int64_t elements = 0;  // of the whole tensor, not of one rank's share
  const std::byte* in = nullptr;
  std::byte* out = nullptr;
  std::vector<int64_t> sent, received;  // as in Call
};

// Thrown in the ranks that another rank's failure takes down.
struct Aborted : std::exception {};

struct Waiting {
  std::chrono::duration<double> timeout;
  bool spin = false;  // poll before sleeping, which pays only when every rank has a core
  std::span<std::atomic<bool>> is_waiting;  // in any group, by rank in the world
};

// An operation starts when all its ranks have posted. The work is cut into one part for each rank, and
// whichever ranks are waiting do the parts. So, as on a network, an operation can finish while some of its
// ranks are busy with other work.
class Group : Pinned {
 public:
  struct Meeting;

  // `ranks` are the members' numbers in the world, for error messages.
  Group(std::string name, std::vector<int> ranks, Waiting waiting);

  int size() const { return static_cast<int>(ranks_.size()); }

  // `members` are the group's ranks that take part: all of them, or a sender and a receiver.
  std::shared_ptr<Meeting> post(const std::vector<int>& members, int rank, const Post& post);
  void wait(Meeting& meeting, int rank);
  // Returns once no other rank can touch the leaving rank's buffers.
  void abandon(Meeting& meeting) noexcept;
  void abort();

 private:
  // The meetings of one list of members, numbered in the order in which each member posts.
  struct Channel {
    std::vector<int64_t> posted;
    std::map<int64_t, std::shared_ptr<Meeting>> open;
  };

  void check_agreement(const Meeting& meeting, int rank, const Post& post) const;
  bool run_a_part(Meeting& meeting, int rank, std::unique_lock<std::mutex>& lock);
  [[noreturn]] void time_out(const Meeting& meeting, int rank) const;
  void announce();

  std::string name_;
  std::vector<int> ranks_;
  Waiting waiting_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<int64_t> changes_ = 0;
  // The key is whether the channel carries point-to-point messages, and the channel's members.
  std::map<std::pair<bool, std::vector<int>>, Channel> channels_;
  bool aborted_ = false;
};

}  // namespace braid::threads
