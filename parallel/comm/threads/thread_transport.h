// The transport whose ranks are threads of this process. It needs no launcher, copies at memory speed, and
// can run any layout inside a unit test.
#pragma once

#include <functional>

#include "parallel/comm/communicator.h"

namespace braid {

struct ThreadWorld {
  int ranks = 1;
  double timeout_s = 600;  // the longest wait for another rank
  bool spin = false;       // poll briefly before sleeping; for when every rank has a core
  double grace_s = 10;     // how long the other ranks have to stop, once a rank has failed
};

// Runs `body` on a thread for each rank. If one rank throws, the others stop at their next transfer, and that
// first exception is rethrown here. A thread cannot be cancelled, so if a rank has not stopped after the
// grace time, the process prints that exception and exits with status 1. Tensors must be in host memory, and
// complete when a transfer starts.
void run_on_threads(const ThreadWorld& world, const std::function<void(Transport&)>& body);

}  // namespace braid
