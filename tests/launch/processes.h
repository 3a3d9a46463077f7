// A job whose processes are threads of the test, and a meter of what each of them reads.
#pragma once

#include <functional>

#include "parallel/job/job.h"

namespace braid::test {

// Runs `body` once for each process. The bodies share nothing but the file system.
void on_processes(int count, const std::function<void(const Job&)>& body);

struct Reads {
  int64_t files = 0;  // opened for reading
  int64_t bytes = 0;  // by `read`, and in the touched pages of mapped files
};

// What this thread reads during `work`.
Reads reads_of(const std::function<void()>& work);

}  // namespace braid::test
