// Running out of memory with an explanation, rather than being killed for it.
#pragma once

#include <cstdint>
#include <stdexcept>

namespace braid {

class OutOfMemory : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The bytes that this process can still take: what the machine has free, within the container's limit. Linux
// would grant a larger allocation, and then kill the process when the pages were touched.
std::int64_t available_host_memory();
// The same without swap space.
std::int64_t free_host_memory();

}  // namespace braid
