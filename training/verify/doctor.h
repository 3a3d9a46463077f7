// What braid finds on this machine, and a test of each backend and transport.
#pragma once

#include "megatron_core/io/console.h"
#include "parallel/job/job.h"

namespace braid {

// Joins a launcher's job, or starts a process for each of several GPUs.
Job job_for_doctor();
// Every process of the job must call this. Reports each test, and fails at the end if any test has failed.
void doctor(const Job& job, Console& console);

}  // namespace braid
