#include "generation/server/http/descriptor.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <cstring>

#include "megatron_core/support/error.h"

namespace braid::server {

Bell::Bell() : event_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!event_.is_open()) fail("cannot make an event descriptor: {}", std::strerror(errno));
}

void Bell::ring() const { eventfd_write(number(), 1); }

void Bell::clear() const {
  eventfd_t rings = 0;
  eventfd_read(number(), &rings);
}

bool Bell::has_rung() const {
  pollfd event{.fd = number(), .events = POLLIN};
  return poll(&event, 1, 0) > 0;
}

}  // namespace braid::server
