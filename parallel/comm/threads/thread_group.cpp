#include "parallel/comm/threads/thread_group.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <thread>

#include "megatron_core/backend/cpu/host_sum.h"
#include "megatron_core/support/error.h"
#include "megatron_core/support/text.h"
#include "megatron_core/support/timeline.h"
#include "parallel/comm/late_ranks.h"

namespace braid::threads {

struct Group::Meeting {
  enum class Part { Absent, Posted, Taken };

  std::vector<int> members;
  std::vector<Post> posts;
  std::vector<Part> parts;
  int posted = 0;
  int running = 0;
  int finished = 0;
  bool abandoned = false;

  int size() const { return static_cast<int>(members.size()); }
  int place_of(int rank) const {
    return static_cast<int>(std::ranges::find(members, rank) - members.begin());
  }
};

namespace {

constexpr auto kSpinTime = std::chrono::microseconds(200);

std::string describe(const Post& post) {
  return describe_transfer(post.operation, post.dtype, post.elements);
}

void copy(const std::byte* from, std::byte* to, int64_t bytes) {
  if (from != to && bytes > 0) std::memcpy(to, from, bytes);
}

void receive_from_all(const std::vector<Post>& posts, int receiver) {
  std::byte* next = posts[receiver].out;
  for (const Post& from : posts) {
    const int64_t first = std::reduce(from.sent.begin(), from.sent.begin() + receiver);
    const int64_t bytes = from.sent[receiver] * size_of(from.dtype);
    copy(from.in + first * size_of(from.dtype), next, bytes);
    next += bytes;
  }
}

// Whether two members have started the same operation.
bool agree(const Post& a, int place_of_a, const Post& b, int place_of_b) {
  if (a.operation != b.operation || a.dtype != b.dtype) return false;
  if (a.operation != Exchange::AllToAll) return a.elements == b.elements;
  return a.sent[place_of_b] == b.received[place_of_a] && b.sent[place_of_a] == a.received[place_of_b];
}

// Each part covers its own range of elements, so parts can run side by side.
void run_part(const std::vector<Post>& posts, int part) {
  const Post& own = posts[part];
  const Range elements = even_part(own.elements, std::ssize(posts), part);
  const int64_t offset = elements.begin * size_of(own.dtype);
  const int64_t bytes = elements.size() * size_of(own.dtype);
  const auto reduce_into = [&](std::byte* out) {
    if (posts.size() == 1) return copy(own.in, out, bytes);
    std::vector<const std::byte*> terms(posts.size());
    std::ranges::transform(posts, terms.begin(), [&](const Post& post) { return post.in + offset; });
    sum_on_host(own.dtype, terms, elements.size(), out);
  };
  const auto spread = [&](const std::byte* from) {
    for (const Post& post : posts) copy(from, post.out + offset, bytes);
  };
  switch (own.operation) {
    case Exchange::AllReduce: reduce_into(own.out + offset); return spread(own.out + offset);
    case Exchange::ReduceScatter: return reduce_into(own.out);
    case Exchange::AllGather: return spread(own.in);
    case Exchange::AllToAll: return receive_from_all(posts, part);
    case Exchange::Message: return copy(posts[0].in + offset, posts[1].out + offset, bytes);
  }
}

}  // namespace

Group::Group(std::string name, std::vector<int> ranks, Waiting waiting)
    : name_(std::move(name)), ranks_(std::move(ranks)), waiting_(waiting) {}

std::shared_ptr<Group::Meeting> Group::post(const std::vector<int>& members, int rank, const Post& post) {
  const std::scoped_lock lock(mutex_);
  if (aborted_) throw Aborted();
  Channel& channel = channels_[{post.operation == Exchange::Message, members}];
  channel.posted.resize(members.size());
  const auto place = std::ranges::find(members, rank) - members.begin();
  const int64_t number = channel.posted[place]++;
  std::shared_ptr<Meeting> meeting = channel.open[number];
  if (!meeting) {
    meeting = channel.open[number] = std::make_shared<Meeting>(Meeting{
        members, std::vector<Post>(members.size()), std::vector(members.size(), Meeting::Part::Absent)});
  }
  check_agreement(*meeting, rank, post);
  meeting->posts[place] = post;
  meeting->parts[place] = Meeting::Part::Posted;
  if (++meeting->posted == meeting->size()) {
    channel.open.erase(number);
    announce();
  }
  return meeting;
}

void Group::check_agreement(const Meeting& meeting, int rank, const Post& post) const {
  for (int place = 0; place < meeting.size(); ++place) {
    const Post& other = meeting.posts[place];
    if (meeting.parts[place] == Meeting::Part::Absent || agree(post, meeting.place_of(rank), other, place))
      continue;
    defect("in the {} group, rank {} started {} where rank {} started {}", name_, ranks_[rank],
           describe(post), ranks_[meeting.members[place]], describe(other));
  }
}

// A rank that fails here still counts as waiting, so that no other rank's timeout blames it.
void Group::wait(Meeting& meeting, int rank) {
  waiting_.is_waiting[ranks_[rank]] = true;
  const auto start = Clock::now();
  WaitTimer timer;
  std::unique_lock lock(mutex_);
  while (meeting.finished < meeting.size()) {
    if (aborted_) throw Aborted();
    const bool started = meeting.posted == meeting.size() && !meeting.abandoned;
    if (started && run_a_part(meeting, rank, lock)) continue;
    if (timer.seconds() >= waiting_.timeout.count() && meeting.running == 0) time_out(meeting, rank);
    if (waiting_.spin && Clock::now() < start + kSpinTime) {
      const int64_t seen = changes_;
      lock.unlock();
      while (changes_ == seen && Clock::now() < start + kSpinTime) std::this_thread::yield();
      lock.lock();
    } else {
      changed_.wait_for(lock, WaitTimer::kLongestSleep);
    }
  }
  waiting_.is_waiting[ranks_[rank]] = false;
}

// A rank prefers its own part, because the rank is about to read that part's output.
bool Group::run_a_part(Meeting& meeting, int rank, std::unique_lock<std::mutex>& lock) {
  auto part = meeting.parts.begin() + meeting.place_of(rank);
  if (*part == Meeting::Part::Taken) part = std::ranges::find(meeting.parts, Meeting::Part::Posted);
  if (part == meeting.parts.end()) return false;
  *part = Meeting::Part::Taken;
  ++meeting.running;
  lock.unlock();
  run_part(meeting.posts, static_cast<int>(part - meeting.parts.begin()));
  lock.lock();
  --meeting.running;
  if (++meeting.finished == meeting.size() || meeting.abandoned) announce();
  return true;
}

void Group::time_out(const Meeting& meeting, int rank) const {
  std::vector<std::string> missing;
  for (int place = 0; place < meeting.size(); ++place) {
    if (meeting.parts[place] == Meeting::Part::Absent)
      missing.push_back(fmt::format("rank {}", ranks_[meeting.members[place]]));
  }
  fail(
      "rank {} waited {:g} s for {} to join {} in the {} group; {}; if the work is just slow, raise "
      "trainer.timeout_s",
      ranks_[rank], waiting_.timeout.count(),
      missing.empty() ? "a rank that gave up" : join(missing, " and "),
      describe(meeting.posts[meeting.place_of(rank)]), name_, blame_late(waiting_.is_waiting));
}

void Group::abandon(Meeting& meeting) noexcept {
  std::unique_lock lock(mutex_);
  meeting.abandoned = true;
  changed_.wait(lock, [&] { return meeting.running == 0; });
}

void Group::abort() {
  const std::scoped_lock lock(mutex_);
  aborted_ = true;
  announce();
}

void Group::announce() {
  ++changes_;
  changed_.notify_all();
}

}  // namespace braid::threads
