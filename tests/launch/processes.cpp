#include "tests/launch/processes.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <condition_variable>
#include <csignal>
#include <deque>
#include <map>
#include <mutex>
#include <utility>

#include "parallel/comm/threads/thread_transport.h"

namespace braid::test {
namespace {

struct Inbox {
  std::mutex mutex;
  std::condition_variable has_news;
  std::map<int, std::deque<std::string>> by_sender;
};

class LentTransport final : public Transport {
 public:
  explicit LentTransport(Transport& lent) : Transport(lent.rank(), lent.size()), lent_(lent) {}
  std::unique_ptr<Communicator> join(const GroupSpec& group) override { return lent_.join(group); }

 private:
  Transport& lent_;
};

class ThreadLink final : public JobLink {
 public:
  ThreadLink(Transport& transport, std::vector<Inbox>& inboxes) : transport_(transport), inboxes_(inboxes) {}

  // So many are said to share the cores that a process starts no further thread.
  JobPlace place() const override {
    return {transport_.rank(), transport_.size(), transport_.rank(), 1 << 20};
  }
  void set_timeout(double /*seconds*/) override {}
  void set_waiting(bool /*waits*/) override {}
  std::string blame() override { return ""; }
  std::unique_ptr<Transport> transport() override { return std::make_unique<LentTransport>(transport_); }

  void send(std::string text, int peer) override {
    Inbox& inbox = inboxes_[peer];
    const std::scoped_lock lock(inbox.mutex);
    inbox.by_sender[transport_.rank()].push_back(std::move(text));
    inbox.has_news.notify_one();
  }
  std::string receive(int peer) override {
    Inbox& inbox = inboxes_[transport_.rank()];
    std::unique_lock lock(inbox.mutex);
    std::deque<std::string>& texts = inbox.by_sender[peer];
    inbox.has_news.wait(lock, [&] { return !texts.empty(); });
    std::string text = std::move(texts.front());
    texts.pop_front();
    return text;
  }

  void finish() override {}
  void fail(const std::string& /*line*/, int /*status*/) override {}

 private:
  Transport& transport_;
  std::vector<Inbox>& inboxes_;
};

thread_local Reads* meter = nullptr;

// A metered file is mapped without access, and gets it a page at a time. Endless faults on one page are real.
void on_first_touch(int signal, siginfo_t* fault, void* /*context*/) {
  thread_local char* last_page = nullptr;
  thread_local int64_t repeats = 0;
  char* const address = static_cast<char*>(fault->si_addr);
  char* const page = address - reinterpret_cast<uintptr_t>(address) % getpagesize();
  repeats = std::exchange(last_page, page) == page ? repeats + 1 : 0;
  if (repeats > 10'000 || mprotect(page, getpagesize(), PROT_READ) != 0) std::signal(signal, SIG_DFL);
  if (meter != nullptr) meter->bytes += getpagesize();
}

template <class Function>
Function* own_of_libc(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

void on_processes(int count, const std::function<void(const Job&)>& body) {
  std::vector<Inbox> inboxes(count);
  run_on_threads({.ranks = count},
                 [&](Transport& transport) { body(Job(std::make_shared<ThreadLink>(transport, inboxes))); });
}

Reads reads_of(const std::function<void()>& work) {
  struct sigaction action{};
  action.sa_sigaction = on_first_touch;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &action, nullptr);
  thread_local Reads reads;
  meter = &(reads = {});
  work();
  meter = nullptr;
  return reads;
}

// Each takes the place of the C library's function, under a label because the headers declare that already.
int open_metered(const char* path, int flags, mode_t mode) __asm__("open");
ssize_t read_metered(int file, void* bytes, size_t size) __asm__("read");
void* map_metered(void* address, size_t size, int access, int flags, int file, off_t offset) __asm__("mmap");

int open_metered(const char* path, int flags, mode_t mode) {
  if (meter != nullptr && (flags & O_ACCMODE) == O_RDONLY) ++meter->files;
  return openat(AT_FDCWD, path, flags, mode);
}

ssize_t read_metered(int file, void* bytes, size_t size) {
  static auto* const own = own_of_libc<decltype(read_metered)>("read");
  const ssize_t count = own(file, bytes, size);
  if (meter != nullptr && count > 0) meter->bytes += count;
  return count;
}

void* map_metered(void* address, size_t size, int access, int flags, int file, off_t offset) {
  static auto* const own = own_of_libc<decltype(map_metered)>("mmap");
  return own(address, size, meter != nullptr && file >= 0 ? PROT_NONE : access, flags, file, offset);
}

}  // namespace braid::test
