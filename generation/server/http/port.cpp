#include "generation/server/http/port.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <poll.h>
#include <sys/resource.h>

#include <cstring>
#include <deque>
#include <future>
#include <list>
#include <thread>

#include "megatron_core/support/error.h"
#include "megatron_core/support/text.h"

namespace braid::server {
namespace {

constexpr size_t kMostLingering = 64;
constexpr int kFailureCheckMilliseconds = 1000;
constexpr std::chrono::milliseconds kPauseWithoutDescriptors{50};

// Each client takes two descriptors, and the usual soft limit is 1,024.
void allow_all_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

std::string port_of(const Descriptor& socket) {
  sockaddr_storage address{};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  std::array<char, NI_MAXSERV> port{};
  getsockname(socket.number(), generic, &size);
  getnameinfo(generic, size, nullptr, 0, port.data(), port.size(), NI_NUMERICSERV);
  return port.data();
}

class Clients {
 public:
  Clients(const Bell& closing, const Reception& reception) : closing_(closing), reception_(reception) {}

  void forget_ended() {
    threads_.remove_if([](const auto& thread) {
      return thread.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
  }

  void add(Descriptor socket) {
    if (std::ssize(threads_) >= reception_.most_connections) return turn_away(std::move(socket));
    const auto shared = std::make_shared<Descriptor>(std::move(socket));
    try {
      threads_.push_back(std::async(std::launch::async, [this, shared] {
        Connection connection(std::move(*shared), reception_.patience, closing_);
        reception_.serve(connection);
      }));
    } catch (const std::system_error&) {  // the system has no further thread
      turn_away(std::move(*shared));
    }
  }

 private:
  // The socket stays open until later ones displace it, for the reason that Connection::linger gives.
  void turn_away(Descriptor socket) {
    send(socket.number(), reception_.refusal.data(), reception_.refusal.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    shutdown(socket.number(), SHUT_WR);
    lingering_.push_back(std::move(socket));
    if (lingering_.size() > kMostLingering) lingering_.pop_front();
  }

  const Bell& closing_;
  const Reception& reception_;
  std::deque<Descriptor> lingering_;
  std::list<std::future<void>> threads_;  // each waits for its thread when it is destroyed
};

}  // namespace

bool is_loopback(std::string_view host) {
  const std::string name = lowercase(host);
  if (in_addr address{}; inet_pton(AF_INET, name.c_str(), &address) == 1)
    return ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET;
  if (in6_addr address{}; inet_pton(AF_INET6, name.c_str(), &address) == 1)
    return IN6_IS_ADDR_LOOPBACK(&address);
  return name == "localhost";
}

Port::Port(const std::string& host, int64_t number) {
  // Clients try both of localhost's addresses, and a machine may lack IPv6.
  const std::string name = lowercase(host) == "localhost" ? "127.0.0.1" : host;
  const addrinfo wanted{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(name.c_str(), std::to_string(number).c_str(), &wanted, &found);
      error != 0)
    refuse("cannot listen on '{}': {}", host, gai_strerror(error));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> address(found, freeaddrinfo);
  socket_ = Descriptor(socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int on = 1;
  if (!socket_.is_open() || setsockopt(socket_.number(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      bind(socket_.number(), address->ai_addr, address->ai_addrlen) != 0 ||
      listen(socket_.number(), SOMAXCONN) != 0) {
    refuse("cannot listen on port {} of {}: {}", number, host, std::strerror(errno));
  }
  const bool needs_brackets = host.find(':') != std::string::npos;
  url_ = fmt::format("http://{}:{}", needs_brackets ? fmt::format("[{}]", host) : host, port_of(socket_));
}

void Port::accept_until(const Bell& closing, const Reception& reception) {
  allow_all_descriptors();
  Clients clients(closing, reception);
  std::array<pollfd, 2> watched{
      {{.fd = socket_.number(), .events = POLLIN}, {.fd = closing.number(), .events = POLLIN}}};
  while (!closing.has_rung() && !reception.has_failed()) {
    Descriptor client(accept4(socket_.number(), nullptr, nullptr, SOCK_CLOEXEC));
    const int error = errno;
    clients.forget_ended();
    if (client.is_open()) {
      clients.add(std::move(client));
    } else if (error == EAGAIN) {
      poll(watched.data(), watched.size(), kFailureCheckMilliseconds);
    } else {
      std::this_thread::sleep_for(kPauseWithoutDescriptors);
    }
  }
  closing.ring();
  socket_ = Descriptor();
}

}  // namespace braid::server
