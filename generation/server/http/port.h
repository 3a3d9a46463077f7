// A listening socket, which gives each client a thread.
#pragma once

#include <functional>
#include <string>

#include "generation/server/http/connection.h"

namespace braid::server {

// Whether a host's name or numeric address stands for this machine alone. No name is looked up.
bool is_loopback(std::string_view host);

struct Reception {
  int64_t most_connections = 0;
  std::chrono::milliseconds patience{};  // see Connection
  std::function<void(Connection&)> serve;
  std::string refusal;               // the bytes for a client beyond the most
  std::function<bool()> has_failed;  // is asked every second
};

class Port {
 public:
  // With `number` 0, the system chooses a free port. Refuses a port that is taken.
  Port(const std::string& host, int64_t number);

  const std::string& url() const { return url_; }
  // Accepts clients until `closing` rings, which it also does after a failure. Then closes the port, and
  // waits for the threads.
  void accept_until(const Bell& closing, const Reception& reception);

 private:
  Descriptor socket_;
  std::string url_;
};

}  // namespace braid::server
