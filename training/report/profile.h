// Where a rank's time goes: to each operation, to waiting for each group, and to the host's own work.
#pragma once

#include <map>

#include "megatron_core/io/console.h"
#include "megatron_core/support/timeline.h"

namespace braid {

class Profile {
 public:
  // The timeline's first span covers the step, and the other spans lie within it. The first step warms caches
  // up, so the profile leaves it out unless it is the only step. The backend must have finished the
  // step's operations.
  void add_step(const Timeline& timeline);
  void print(Console& console) const;

 private:
  struct Row {
    double seconds = 0;
    int64_t calls = 0;
    double flops = 0, bytes = 0;
  };

  int64_t steps_seen_ = 0;
  double seconds_ = 0;
  bool is_timed_on_device_ = false;
  std::map<std::string, Row> rows_;
};

}  // namespace braid
