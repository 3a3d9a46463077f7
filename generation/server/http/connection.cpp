#include "generation/server/http/connection.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <limits>

namespace braid::server {
namespace {

// Left to itself, the kernel would take megabytes for a client that has stopped reading, and hide the stall.
constexpr int kSendBufferBytes = 64 << 10;
constexpr std::chrono::seconds kLingerTime{2};

}  // namespace

Connection::Connection(Descriptor socket, std::chrono::milliseconds patience, const Bell& closing)
    : socket_(std::move(socket)), patience_(patience), closing_(closing) {
  const int on = 1;
  setsockopt(socket_.number(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  setsockopt(socket_.number(), SOL_SOCKET, SO_SNDBUF, &kSendBufferBytes, sizeof kSendBufferBytes);
}

bool Connection::wait_for(short events, Clock::time_point deadline, const Bell* bell) const {
  std::array<pollfd, 2> watched{{{.fd = socket_.number(), .events = events},
                                 {.fd = bell != nullptr ? bell->number() : -1, .events = POLLIN}}};
  for (Clock::time_point now = Clock::now(); now < deadline; now = Clock::now()) {
    const int64_t left = std::chrono::ceil<std::chrono::milliseconds>(deadline - now).count();
    const auto timeout = static_cast<int>(std::min<int64_t>(left, std::numeric_limits<int>::max()));
    if (poll(watched.data(), watched.size(), timeout) > 0) return watched[0].revents != 0;
  }
  return false;
}

bool Connection::await_request() {
  if (unread_.empty() && !wait_for(POLLIN, Clock::now() + patience_, &closing_)) return false;
  read_deadline_ = Clock::now() + patience_;
  return true;
}

int64_t Connection::refill() {
  while (wait_for(POLLIN, read_deadline_)) {
    const int64_t count = recv(socket_.number(), buffer_.data(), buffer_.size(), MSG_DONTWAIT);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) continue;
    if (count > 0) unread_ = {buffer_.data(), static_cast<size_t>(count)};
    return count;
  }
  return -1;
}

int64_t Connection::read(std::span<char> bytes) {
  if (allowed_ <= 0) return -1;
  if (const int64_t count = unread_.empty() ? refill() : 1; count <= 0) return count;
  const size_t count = unread_.copy(bytes.data(), bytes.size());
  unread_.remove_prefix(count);
  allowed_ -= static_cast<int64_t>(count);
  return static_cast<int64_t>(count);
}

bool Connection::write(std::string_view bytes) {
  while (!bytes.empty() && !is_broken_) {
    const int64_t count = send(socket_.number(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count >= 0) {
      bytes.remove_prefix(count);
    } else if (errno != EINTR) {
      is_broken_ = errno != EAGAIN || !wait_for(POLLOUT, Clock::now() + patience_);
    }
  }
  return !is_broken_;
}

bool Connection::await(const Bell& bell) {
  is_broken_ = is_broken_ || wait_for(POLLRDHUP, Clock::time_point::max(), &bell);
  bell.clear();
  return !is_broken_;
}

void Connection::linger() {
  if (is_broken_) return;
  shutdown(socket_.number(), SHUT_WR);
  read_deadline_ = Clock::now() + kLingerTime;
  while (refill() > 0) unread_ = {};
}

}  // namespace braid::server
