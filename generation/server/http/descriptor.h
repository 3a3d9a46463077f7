// File descriptors that close themselves, and a signal that can be awaited beside a socket.
#pragma once

#include <unistd.h>

#include <utility>

namespace braid::server {

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (is_open()) close(number_);
  }

  bool is_open() const { return number_ >= 0; }
  int number() const { return number_; }

 private:
  int number_;
};

// `poll` finds its descriptor readable from `ring` until `clear`.
class Bell {
 public:
  Bell();

  // Any thread may call this, and so may a signal's handler.
  void ring() const;
  void clear() const;
  bool has_rung() const;
  int number() const { return event_.number(); }

 private:
  Descriptor event_;
};

}  // namespace braid::server
