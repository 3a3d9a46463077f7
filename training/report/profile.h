// Where a rank's time goes: to each operation, to waiting for each group, and to the host's own work.
#pragma once

#include <map>

#include "megatron_core/io/console.h"
#include "megatron_core/support/timeline.h"

namespace braid {

class Profile {
 public:
  // The first span covers a step, and the others lie within it. Unless it stays the only one, the first step
  // is left out, as it warms caches up.
  void add_step(const Timeline& timeline);
  void print(Console& console) const;

 private:
  struct Row {
    double seconds = 0;
    int64_t calls = 0;
  };

  int64_t steps_seen_ = 0;
  double seconds_ = 0;
  std::map<std::string, Row> rows_;
};

}  // namespace braid
