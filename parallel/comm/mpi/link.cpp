#include "parallel/comm/mpi/link.h"

#include <mpi.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "megatron_core/support/error.h"
#include "megatron_core/support/timeline.h"
#include "parallel/comm/late_ranks.h"

namespace braid::mpi {

using namespace std::chrono_literals;

struct Link::Place {
  std::array<char, 256> host;
  cpu_set_t cores;
};

struct Link::Running {
  Work work;
  std::vector<Wire> wires;  // of the current round, one for each request
  std::vector<MPI_Request> requests;
  Clock::time_point last_moved;
  bool done = false;
  std::exception_ptr error;
};

namespace {

constexpr int kCallTag = 0;
constexpr int64_t kLongestWire = int64_t{8} << 20;  // MPI counts in ints, and is faster on moderate messages
constexpr auto kSpinTime = 2ms;
constexpr auto kAnswerTime = 3s;
constexpr auto kReportTime = 20s;

void check(int code) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  fail("MPI reports {}", text.data());
}

MPI_Request post(const Wire& wire, int tag) {
  MPI_Request request = MPI_REQUEST_NULL;
  const auto bytes = static_cast<int>(wire.bytes);
  const auto send = wire.kind == Wire::Kind::Send ? MPI_Isend : MPI_Issend;
  check(wire.kind == Wire::Kind::Receive
            ? MPI_Irecv(wire.data, bytes, MPI_BYTE, wire.peer, tag, MPI_COMM_WORLD, &request)
            : send(wire.data, bytes, MPI_BYTE, wire.peer, tag, MPI_COMM_WORLD, &request));
  return request;  // NOLINT(clang-analyzer-optin.mpi.MPI-Checker): `has_ended` tests it
}

// Sends one word of a roll call, without waiting for the send to end.
void say(int word, int peer) {
  static std::array<int, 5> words{0, 1, 2, 3, 4};
  MPI_Request request =
      post({Wire::Kind::Send, peer, reinterpret_cast<std::byte*>(&words.at(word)), sizeof(int)}, kCallTag);
  MPI_Request_free(&request);
}

// Whether every wire of the current round has ended.
bool has_ended(Link::Running& running) {
  const int count = static_cast<int>(running.requests.size());
  std::vector<int> indices(count);
  std::vector<MPI_Status> statuses(count);
  int ended = 0;
  const int code =
      count == 0 ? MPI_SUCCESS
                 : MPI_Testsome(count, running.requests.data(), &ended, indices.data(), statuses.data());
  if (code != MPI_ERR_IN_STATUS) check(code);
  for (int i = 0; i < ended; ++i) {
    const Wire& wire = running.wires[indices[i]];
    const int error = code == MPI_SUCCESS ? MPI_SUCCESS : statuses[i].MPI_ERROR;
    int bytes = 0;
    MPI_Get_count(&statuses[i], MPI_BYTE, &bytes);
    if (error != MPI_ERR_TRUNCATE) check(error);
    if (error == MPI_ERR_TRUNCATE || (wire.kind == Wire::Kind::Receive && bytes != wire.bytes))
      defect("rank {} sent something else where this rank started {}", wire.peer, running.work.describe());
    running.last_moved = Clock::now();
  }
  return std::ranges::count(running.requests, MPI_REQUEST_NULL) == count;
}

void advance(Link::Running& running) {
  while (!running.done && has_ended(running)) {
    const std::optional<std::vector<Wire>> round = running.work.next_round();
    running.done = !round;
    running.wires.clear();
    running.requests.clear();
    running.last_moved = Clock::now();
    for (const Wire& wire : round.value_or(std::vector<Wire>())) {
      for (int64_t first = 0; first == 0 || first < wire.bytes; first += kLongestWire) {
        running.wires.push_back(
            {wire.kind, wire.peer, wire.data + first, block_at(first, kLongestWire, wire.bytes).size()});
        running.requests.push_back(post(running.wires.back(), running.work.tag));
      }
    }
  }
}

void pause(std::unique_lock<std::mutex>& lock, Clock::duration time) {
  lock.unlock();
  if (time > 0s) {
    std::this_thread::sleep_for(time);
  } else {
    std::this_thread::yield();
  }
  lock.lock();
}

}  // namespace

Work one_round(int tag, std::vector<Wire> wires) {
  return {.tag = tag, .next_round = [round = std::optional(std::move(wires))]() mutable {
            return std::exchange(round, std::nullopt);
          }};
}

Link::Link() {
  int threading = 0;
  int size = 0;
  check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threading));
  if (threading < MPI_THREAD_SERIALIZED) fail("this MPI library was built without support for threads");
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  Place own{};
  gethostname(own.host.data(), own.host.size() - 1);
  sched_getaffinity(0, sizeof own.cores, &own.cores);
  places_.resize(size);
  check(MPI_Allgather(&own, sizeof own, MPI_BYTE, places_.data(), sizeof own, MPI_BYTE, MPI_COMM_WORLD));
  server_ = std::jthread([this](const std::stop_token& stop) { serve(stop); });
}

Link::~Link() = default;

int Link::size() const { return static_cast<int>(places_.size()); }

int Link::rank_on_host() const {
  return static_cast<int>(
      std::ranges::count(places_.begin(), places_.begin() + rank_, places_[rank_].host, &Place::host));
}

int Link::ranks_on_same_cores() const {
  const Place& own = places_[rank_];
  return static_cast<int>(std::ranges::count_if(places_, [&](const Place& place) {
    return place.host == own.host && CPU_EQUAL(&place.cores, &own.cores);
  }));
}

std::shared_ptr<Link::Running> Link::start(Work work) {
  const std::scoped_lock lock(mutex_);
  require(!stopped_, "a transfer was started after another was abandoned");
  auto running = open_.emplace_back(std::make_shared<Running>(Running{.work = std::move(work)}));
  progress();
  return running;
}

void Link::progress() {
  std::set<int> busy_tags;
  for (const auto& running : open_) {
    if (running->error || busy_tags.contains(running->work.tag)) continue;
    try {
      advance(*running);
    } catch (const std::exception&) {
      running->error = std::current_exception();
    }
    if (running->work.queues && !running->done) busy_tags.insert(running->work.tag);
  }
  open_.remove_if([](const auto& running) { return running->done; });
}

void Link::wait(Running& running, Patience patience) {
  const auto start = Clock::now();
  WaitTimer timer;
  std::unique_lock lock(mutex_);
  require(!stopped_, "a transfer was awaited after another was abandoned");
  waits_ = true;
  for (progress(); !running.done; progress()) {
    for (const auto& other : open_) {
      if (other->error) std::rethrow_exception(other->error);
    }
    const bool is_lively = Clock::now() < std::max(start, running.last_moved) + kSpinTime;
    if (!is_lively) answer_calls();
    if (timer.seconds() >= timeout_s_) {
      roll_call(Word::Ping, lock);
      if (!answering(std::nullopt).empty() || patience == Patience::Deadline) time_out(running);
      timer = {};
    }
    pause(lock, is_lively ? 0us : 50us);
  }
  waits_ = false;
}

void Link::time_out(const Running& running) const {
  std::set<int> peers;
  for (size_t i = 0; i < running.wires.size(); ++i) {
    if (running.requests[i] != MPI_REQUEST_NULL) peers.insert(running.wires[i].peer);
  }
  std::vector<std::string> names(peers.size());
  std::ranges::transform(peers, names.begin(), [](int peer) { return fmt::format("rank {}", peer); });
  const std::string waited =
      fmt::format("rank {} waited {:g} s for {} to join {}", rank_, timeout_s_,
                  names.empty() ? "the others" : list_some(names), running.work.describe());
  if (!answering(std::nullopt).empty()) fail("{}, and {}", waited, blame_by_answers());
  fail("{}; {}; every rank is alive, so if the work is just slow, raise trainer.timeout_s", waited,
       blame_by_answers());
}

std::string Link::blame() {
  std::unique_lock lock(mutex_);
  if (!stopped_) roll_call(Word::Ping, lock);
  return blame_by_answers();
}

std::string Link::blame_by_answers() const {
  const std::vector<std::string> silent = answering(std::nullopt);
  if (silent.empty()) return blame_late(answering(Word::Working));
  return fmt::format("there is no answer from {} (dead, stopped or cut off)", list_some(silent));
}

// A rank that hears of a failure before it has one of its own leaves the report to others. Of the ranks that
// fail before they hear, the lowest rank reports.
void Link::answer_calls() {
  while (true) {
    int has_call = 0;
    MPI_Status status;
    MPI_Iprobe(MPI_ANY_SOURCE, kCallTag, MPI_COMM_WORLD, &has_call, &status);
    if (has_call == 0) return;
    const int peer = status.MPI_SOURCE;
    Word word{};
    MPI_Recv(&word, sizeof word, MPI_BYTE, peer, kCallTag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (word == Word::Failing && (!failing_ || peer < rank_)) yields_ = true;
    if (word == Word::AlsoFailing && peer < rank_) yields_ = true;
    if (word != Word::Ping && word != Word::Failing) {
      answers_[peer] = word;
    } else {
      const Word state = waits_ || waits_elsewhere_ ? Word::Waiting : Word::Working;
      say(static_cast<int>(failing_ && !yields_ ? Word::AlsoFailing : state), peer);
    }
  }
}

void Link::roll_call(Word word, std::unique_lock<std::mutex>& lock) {
  answers_.assign(size(), std::nullopt);
  answers_[rank_] = waits_ || waits_elsewhere_ ? Word::Waiting : Word::Working;
  for (int peer = 0; peer < size(); ++peer) {
    if (peer != rank_) say(static_cast<int>(word), peer);
  }
  const auto deadline = Clock::now() + kAnswerTime;
  for (; !std::ranges::all_of(answers_, &std::optional<Word>::has_value) && Clock::now() < deadline;
       pause(lock, 1ms))
    answer_calls();
}

std::vector<std::string> Link::answering(std::optional<Word> answer) const {
  std::vector<std::string> names;
  for (size_t peer = 0; peer < answers_.size(); ++peer) {
    if (answers_[peer] == answer)
      names.push_back(fmt::format("rank {} on {}", peer, places_[peer].host.data()));
  }
  return names;
}

void Link::abandon(const Running& running) noexcept {
  if (const std::scoped_lock lock(mutex_); running.done) return;
  try {
    give_up();
  } catch (const std::exception&) {  // the link has failed too, and the error that is on its way out says why
    const std::scoped_lock lock(mutex_);
    stopped_ = true;
  }
}

void Link::give_up() {
  std::unique_lock lock(mutex_);
  if (stopped_) return;
  answer_calls();
  failing_ = true;
  if (!yields_) roll_call(Word::Failing, lock);
  for (const auto deadline = Clock::now() + kReportTime; yields_ && Clock::now() < deadline; pause(lock, 1ms))
    answer_calls();
  stopped_ = true;
}

void Link::serve(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  try {
    for (; !stop.stop_requested() && !stopped_; pause(lock, open_.empty() ? 4ms : 1ms)) {
      progress();
      answer_calls();
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "braid: rank %d: %s\n", rank_, error.what());
    abort(1);
  }
}

void Link::finish() {
  server_ = {};
  MPI_Finalize();
}

void Link::abort(int status) {
  MPI_Abort(MPI_COMM_WORLD, status);
  std::_Exit(status);
}

}  // namespace braid::mpi
