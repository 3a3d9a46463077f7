// The three ways in which braid gives up: bad input, a failure while running, and a broken invariant.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace braid {

// Bad usage, config or input: something that the user can put right. The command exits with status 2.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw InputError(fmt::format(format, std::forward<Args>(args)...));
}

// Throws for a failure while running. The command exits with status 1.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw std::runtime_error(fmt::format(format, std::forward<Args>(args)...));
}

// Throws for a mistake in the calling code.
template <class... Args>
[[noreturn]] void defect(fmt::format_string<Args...> format, Args&&... args) {
  throw std::logic_error(fmt::format(format, std::forward<Args>(args)...));
}

// Checks an invariant, in every build. Where the message's arguments are costly to compute, test the
// condition first and call `defect`.
template <class... Args>
void require(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) defect(format, std::forward<Args>(args)...);
}

}  // namespace braid
