// One client's socket. Every read has a budget of bytes, and every wait for the client has a deadline.
#pragma once

#include <array>
#include <chrono>
#include <span>
#include <string_view>

#include "generation/server/http/descriptor.h"

namespace braid::server {

class Connection {
 public:
  // The client may take `patience` to begin a request, as long again to send it, and as long to make room for
  // more of an answer. `closing` rings when the server stops.
  Connection(Descriptor socket, std::chrono::milliseconds patience, const Bell& closing);

  // False if the client has stayed silent for too long, or if the server stops first.
  bool await_request();
  // Lets this many more bytes be read.
  void allow(int64_t bytes) { allowed_ = bytes; }
  // Returns the number of bytes: 0 at the end of the input, and -1 past the budget or the deadline.
  int64_t read(std::span<char> bytes);
  // False if the client has left or stalled, now or in an earlier call.
  bool write(std::string_view bytes);
  // Waits for the bell, and clears it. False if the client leaves first.
  bool await(const Bell& bell);
  // Ends the output, and discards the input for a moment. Closing a socket that has unread input resets the
  // connection, and the client could then miss its answer.
  void linger();

  bool is_broken() const { return is_broken_; }
  bool is_last_request() const { return is_broken_ || closing_.has_rung(); }

 private:
  using Clock = std::chrono::steady_clock;

  // Whether the socket has one of the events before the deadline, and before any `bell` rings.
  bool wait_for(short events, Clock::time_point deadline, const Bell* bell = nullptr) const;
  int64_t refill();

  Descriptor socket_;
  std::chrono::milliseconds patience_;
  const Bell& closing_;
  Clock::time_point read_deadline_;
  int64_t allowed_ = 0;
  std::array<char, 16384> buffer_{};
  std::string_view unread_;  // of the buffer
  bool is_broken_ = false;
};

}  // namespace braid::server
