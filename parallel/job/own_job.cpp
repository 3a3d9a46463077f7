// A job that braid starts itself. Each child has two sockets to the leader: one for the job's texts, and
// one on which the child reports how it ends. The children die with the leader, and the leader ends when
// a child fails.
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <thread>
#include <utility>

#include "megatron_core/io/file.h"
#include "megatron_core/support/error.h"
#include "megatron_core/support/text.h"
#include "megatron_core/support/timeline.h"
#include "parallel/comm/late_ranks.h"
#include "parallel/job/job_link.h"

namespace braid {
namespace {

// The child's rank, the job's size, two sockets, and a file in memory with a flag for each waiting process.
constexpr const char* kVariable = "BRAID_CHILD";

// If the socket's other end is gone, `write_text` returns false and `read_text` returns nothing.
bool write_text(int socket, const std::string& text) {
  const int64_t length = std::ssize(text);
  const std::string message = std::string(bytes_of<int64_t>({&length, 1})) + text;
  for (std::string_view rest = message; !rest.empty();) {
    const ssize_t sent = ::send(socket, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    rest.remove_prefix(std::max<ssize_t>(sent, 0));
  }
  return true;
}

std::optional<std::string> read_text(int socket) {
  const auto fill = [&](void* data, int64_t bytes) {
    for (int64_t done = 0; done < bytes;) {
      const ssize_t got = recv(socket, static_cast<char*>(data) + done, bytes - done, 0);
      if (got == 0 || (got < 0 && errno != EINTR)) return false;
      done += std::max<ssize_t>(got, 0);
    }
    return true;
  };
  int64_t length = 0;
  if (!fill(&length, sizeof length)) return std::nullopt;
  std::string text(length, ' ');
  return fill(text.data(), length) ? std::optional(text) : std::nullopt;
}

// Blocks for ever. The caller has failed or lost its peer, so the job's end is about to take this process.
[[noreturn]] void await_end() {
  while (true) pause();
}

struct Sockets {
  int texts = -1;
  int ending = -1;  // carries an exit status as one character, and a line to print
};

class OwnJob : public JobLink {
 public:
  JobPlace place() const final { return {rank_, size_, rank_, size_}; }
  std::unique_ptr<Transport> transport() final { return nullptr; }

  void set_waiting(bool waits) final { is_waiting_[rank_] = waits; }
  std::string blame() final { return blame_late(is_waiting_); }

  int fan_out() const final { return size_; }
  void send(std::string text, int peer) final {
    if (!write_text(sockets_.at(peer).texts, text)) await_end();
  }
  std::string receive(int peer) final {
    std::optional<std::string> text = read_text(sockets_.at(peer).texts);
    if (!text) await_end();
    return *text;
  }

 protected:
  // The flags stay mapped until the process ends.
  OwnJob(int rank, int size, int flags_file) : rank_(rank), size_(size), flags_file_(flags_file) {
    const size_t bytes = size * sizeof(std::atomic<bool>);
    void* const flags = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, flags_file, 0);
    if (flags == MAP_FAILED || ftruncate(flags_file, static_cast<off_t>(bytes)) != 0)
      braid::fail("the job's processes cannot share memory: {}", std::strerror(errno));
    is_waiting_ = std::span(static_cast<std::atomic<bool>*>(flags), size);
  }

  int rank_, size_, flags_file_;
  std::span<std::atomic<bool>> is_waiting_;
  std::vector<Sockets> sockets_;  // by peer
};

class Child final : public OwnJob {
 public:
  Child(int rank, int size, Sockets sockets, int flags_file) : OwnJob(rank, size, flags_file) {
    sockets_ = {sockets};
  }

  void set_timeout(double /*seconds*/) override {}
  void finish() override { write_text(sockets_[0].ending, std::string(1, 0)); }
  void fail(const std::string& line, int status) override {
    write_text(sockets_[0].ending, static_cast<char>(status) + line);
    await_end();
  }
};

// The strings must outlive the result.
std::vector<char*> as_arguments(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::string read_process_file(const std::string& name, size_t most) {
  return File("/proc/" + name, File::Mode::Read).read(most);
}

class Leader final : public OwnJob {
 public:
  explicit Leader(int size) : OwnJob(0, size, memfd_create("braid", MFD_CLOEXEC)), children_(size) {
    sockets_.resize(size);
    for (int rank = 1; rank < size; ++rank) start_child(rank);
    watcher_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
  }

  void set_timeout(double seconds) override { timeout_s_ = seconds; }
  void finish() override {
    watcher_ = {};
    WaitTimer timer;
    for (int rank = 1; rank < size_; ++rank) {
      while (waitpid(children_[rank], nullptr, WNOHANG) == 0) {
        if (timer.seconds() > timeout_s_) {
          std::fprintf(stderr, "braid: rank %d has done its work and does not end, so it is killed\n", rank);
          kill(children_[rank], SIGKILL);
          break;
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
      }
    }
  }
  void fail(const std::string& line, int status) override {
    const std::scoped_lock first(ending_);
    for (int rank = 1; rank < size_; ++rank) {
      if (is_stopped(rank)) std::fprintf(stderr, "braid: rank %d is stopped\n", rank);
      kill(children_[rank], SIGKILL);
    }
    std::fputs(line.c_str(), stderr);
    std::_Exit(status);
  }

 private:
  void start_child(int rank) {
    std::array<int, 2> texts{};
    std::array<int, 2> ending{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, texts.data()) != 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ending.data()) != 0)
      braid::fail("there is no socket for rank {}: {}", rank, std::strerror(errno));
    std::vector<std::string> words = split(read_process_file("self/cmdline", 1 << 22), '\0');
    words.pop_back();
    std::vector<std::string> variables{
        fmt::format("{}={} {} {} {} {}", kVariable, rank, size_, texts[1], ending[1], flags_file_)};
    for (char** variable = environ; *variable != nullptr; ++variable) variables.emplace_back(*variable);
    const std::vector<char*> arguments = as_arguments(words);
    const std::vector<char*> environment = as_arguments(variables);
    const pid_t leader = getpid();
    children_[rank] = fork();
    if (children_[rank] < 0) braid::fail("rank {} cannot be started: {}", rank, std::strerror(errno));
    if (children_[rank] == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      for (const int inherited : {texts[1], ending[1], flags_file_}) fcntl(inherited, F_SETFD, 0);
      if (getppid() == leader) execve("/proc/self/exe", arguments.data(), environment.data());
      _exit(1);
    }
    close(texts[1]);
    close(ending[1]);
    sockets_[rank] = {texts[0], ending[0]};
  }

  bool is_stopped(int rank) const {
    const std::string status = read_process_file(fmt::format("{}/stat", children_[rank]), 256);
    return status.compare(status.rfind(')'), 3, ") T") == 0;
  }

  void watch(const std::stop_token& stop) {
    constexpr int kRoundMs = 50;
    std::vector<pollfd> endings(size_);
    for (int rank = 0; rank < size_; ++rank) endings[rank] = {sockets_[rank].ending, POLLIN};
    std::vector<int64_t> stopped_rounds(size_);
    while (!stop.stop_requested()) {
      if (poll(endings.data(), endings.size(), kRoundMs) < 0) continue;
      for (int rank = 1; rank < size_; ++rank) {
        stopped_rounds[rank] = is_stopped(rank) ? stopped_rounds[rank] + 1 : 0;
        if (static_cast<double>(stopped_rounds[rank] * kRoundMs) > 1e3 * timeout_s_) fail("", 1);
        if (endings[rank].revents == 0) continue;
        const std::string ending = read_text(std::exchange(endings[rank].fd, -1))
                                       .value_or(fmt::format("\1braid: rank {} has died\n", rank));
        if (ending[0] != 0) fail(ending.substr(1), ending[0]);
      }
    }
  }

  std::vector<pid_t> children_;  // by rank
  std::atomic<double> timeout_s_ = 600;
  std::mutex ending_;
  std::jthread watcher_;
};

}  // namespace

std::shared_ptr<JobLink> join_own_job() {
  const std::optional<std::string> setting = environment_variable(kVariable);
  if (!setting) return nullptr;
  std::vector<int> numbers;
  for (const std::string& word : split(*setting, ' '))
    numbers.push_back(static_cast<int>(parse_integer(word).value_or(-1)));
  if (numbers.size() != 5) refuse("{} is set, and only braid itself may set it", kVariable);
  return std::make_shared<Child>(numbers[0], numbers[1], Sockets{numbers[2], numbers[3]}, numbers[4]);
}

std::shared_ptr<JobLink> start_own_job(int processes) { return std::make_shared<Leader>(processes); }

}  // namespace braid
